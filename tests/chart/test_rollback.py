"""The manual's rollback, and then 0.1.0's own operator on what is left. `make test-node` runs it with real pods."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from gpumend.api import keys
from gpumend.api.base import Json, find_condition
from gpumend.api.hold import Hold
from gpumend.api.policy import GpuRemediationPolicy
from gpumend.api.remediation import GpuRemediation, RemediationStatus
from gpumend.kube.resources import HEALTHS, MAINTENANCES, NODES, PODS, POLICIES, REMEDIATIONS, Collection
from gpumend.sandbox import manifests
from gpumend.sandbox.control_plane import ControlPlane
from tests import first_release
from tests.chart.helm import CHART, call, eventually, succeed

pytestmark = [
    pytest.mark.skipif(bool(first_release.why_missing()), reason=first_release.why_missing() or ""),
    pytest.mark.skipif(not shutil.which("jq"), reason="the manual's commands need jq"),
]

BOOT_ID = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
"""A simulated agent reports this machine's."""
THEN = "2026-01-01T00:00:00Z"
_FAULT = {"firstSeen": THEN, "bootID": BOOT_ID, "source": "Probe", "severity": "Degraded", "remedy": "WaitForRecovery"}
PORT_DOWN = {**_FAULT, "id": "port", "kind": "LinkError", "component": "NIC", "code": "port-down", "check": "rdma"}
SLOWDOWN = {**_FAULT, "id": "slow", "kind": "Slowdown", "severity": "Info", "remedy": "None"}
LOST = {**_FAULT, "id": "lost", "kind": "Lost", "severity": "Critical", "remedy": "RebootNode"}
OLDER_RULE = {"match": {"xids": [48]}, "mode": "Approve"}
NEWER_RULES = [{"match": {"components": ["NIC"]}, "steps": []}, {"steps": ["WaitForRecovery"]}]
TENANT_PODS = PODS.within("default")


def create(plane: ControlPlane, where: Collection, kind: str, name: str, status: Json | None = None, **body: Json):
    metadata = {"name": name, **body.pop("metadata", {})}
    whole = {"apiVersion": where.api_version, "kind": kind, "metadata": metadata, **body}
    call(plane, lambda api: api.create(where, whole))
    if status:
        call(plane, lambda api: api.patch(where, name, {"status": status}, subresource="status"))


def read(plane: ControlPlane, where: Collection, name: str) -> Json:
    return call(plane, lambda api: api.get(where, name))


def add_node(plane: ControlPlane, name: str, faults: list[Json], record: Json | None = None, **spec: Json) -> None:
    """A node with one GPU pod. With `record`, a GpuRemediation of the node's name and with that status holds it."""
    gpus = {"nvidia.com/gpu": "1"}
    ready = {"conditions": [{"type": "Ready", "status": "True"}], "nodeInfo": {"bootID": BOOT_ID}}
    hold = {keys.HOLD: Hold(remediation=name).text()} if record else {}
    metadata = {"labels": {"pool": name}, "annotations": hold}
    node_status = {**ready, "capacity": gpus, "allocatable": gpus}
    create(plane, NODES, "Node", name, node_status, metadata=metadata, spec={"unschedulable": bool(record)})
    create(plane, TENANT_PODS, "Pod", name, {"phase": "Running"}, spec=manifests.pod_spec(1, nodeName=name))
    create(plane, HEALTHS, "GpuHealth", name, {"bootID": BOOT_ID, "faults": faults})
    if record:
        status = RemediationStatus.model_validate({"startedAt": THEN, "cordonedAt": THEN, "bootID": BOOT_ID, **record})
        spec = {"nodeName": name, "trigger": "Fault", **spec}
        create(plane, REMEDIATIONS, "GpuRemediation", name, status.wire(), spec=spec)


def record_of(plane: ControlPlane, node: str) -> GpuRemediation | None:
    records = map(GpuRemediation.model_validate, call(plane, lambda api: api.list(REMEDIATIONS)))
    return next((record for record in records if record.spec.node_name == node), None)


def helm(plane: ControlPlane, verb: str, chart: Path, policy: Json) -> None:
    values = f"--set-json=policy.spec={json.dumps(policy)}"
    succeed(plane.run("helm", verb, "gpumend", chart, "--namespace=gpumend", "--no-hooks", values))


@pytest.fixture(scope="module")
def rolled_back(plane: ControlPlane, tmp_path_factory: pytest.TempPathFactory) -> ControlPlane:
    old = first_release.unpack(tmp_path_factory.mktemp("first-release"))
    policy = {"mode": "Enforce", "budget": {"maxCordoned": "100%"}, "timers": {"settle": "0s"}}
    helm(plane, "install", old / "charts/gpumend", policy)
    succeed(first_release.run_steps(plane, "gpumend install-crds"))
    helm(plane, "upgrade", CHART, {**policy, "rules": NEWER_RULES, "loadTest": {"every": "7d"}})
    window = {"schedule": "0 2 * * *", "duration": "1h", "steps": ["WaitForRecovery", "RebootNode"]}
    site = {"priority": 1, "nodeSelector": {"matchLabels": {"pool": "faulty"}}, "maintenanceWindows": [window]}
    create(plane, POLICIES, "GpuRemediationPolicy", "site", spec=policy | site | {"rules": [*NEWER_RULES, OLDER_RULE]})

    succeed(plane.run("kubectl", "create", "serviceaccount", "default"))
    create(plane, MAINTENANCES, "GpuMaintenance", "work", spec={"step": "RebootNode", "nodes": ["planned"]})
    draining = {"phase": "Draining", "rung": "RebootNode", "plan": ["RebootNode"], "drain": {"startedAt": THEN}}
    add_node(plane, "planned", [], draining, planned={"cause": "Maintenance", "step": "RebootNode"})
    add_node(plane, "held", [], {"phase": "Waiting"}, planned={"cause": "Maintenance", "step": "Hold"})
    add_node(plane, "port", [PORT_DOWN], {"phase": "Waiting", "rung": "WaitForRecovery", "faults": [PORT_DOWN]})
    add_node(plane, "faulty", [SLOWDOWN, LOST, PORT_DOWN])

    # No pod runs here, so nothing would end the wait for them.
    steps = "\n".join(line for line in first_release.ROLLBACK.splitlines() if " rollout status " not in line)
    succeed(first_release.run_steps(plane, steps, REVISION="1"))

    token = succeed(plane.run("kubectl", "create", "token", "gpumend-operator", "--namespace=gpumend")).strip()
    as_operator = plane.write_kubeconfig(plane.directory / "operator.kubeconfig", token)
    program, source = [sys.executable, "-m", "gpumend"], str(old / "operator")
    plane.spawn("agent", [*program, "agent", "--node=planned", "--simulate=1", "--allow=RebootNode"], PYTHONPATH=source)
    eventually(lambda: "agent" in read(plane, HEALTHS, "planned")["status"], "the agent reports")
    assert read(plane, HEALTHS, "planned")["status"]["agent"]["version"] == first_release.VERSION
    plane.spawn("operator", [*program, "operator"], PYTHONPATH=source, KUBECONFIG=str(as_operator))
    return plane


def test_planned_work_that_is_still_open_evicts_nothing(rolled_back):
    eventually(lambda: record_of(rolled_back, "planned").status.phase.closed, "the planned work ends")
    assert not record_of(rolled_back, "planned").status.steps
    assert "deletionTimestamp" not in read(rolled_back, TENANT_PODS, "planned")["metadata"]
    assert not call(rolled_back, lambda api: api.list(MAINTENANCES))


@pytest.mark.parametrize("node", ["held", "port"])
def test_a_node_that_it_cannot_check_stays_out(rolled_back, node):
    eventually(lambda: record_of(rolled_back, node).status.waiting, "the operator looks at the node")
    assert record_of(rolled_back, node).status.waiting.reason == "Paused"
    assert read(rolled_back, NODES, node)["spec"]["unschedulable"]
    assert "deletionTimestamp" not in read(rolled_back, TENANT_PODS, node)["metadata"]


def test_it_acts_on_a_fault_that_a_newer_rule_would_have_hidden(rolled_back):
    eventually(lambda: read(rolled_back, NODES, "faulty")["spec"].get("unschedulable"), "the node is cordoned")
    assert [fault["id"] for fault in read(rolled_back, HEALTHS, "faulty")["status"]["faults"]] == ["lost"]


@pytest.mark.parametrize(("name", "rules"), [("default", []), ("site", [[48]])])
def test_it_can_read_each_policy(rolled_back, name, rules):
    def policy() -> GpuRemediationPolicy:
        return GpuRemediationPolicy.model_validate(read(rolled_back, POLICIES, name))

    eventually(lambda: find_condition(policy().status.conditions, "Ready"), "the operator judges the policy")
    assert find_condition(policy().status.conditions, "Ready").status == "True"
    assert [rule.match.xids for rule in policy().spec.rules] == rules
    assert policy().spec.load_test.every is None


def test_a_later_upgrade_meets_no_conflict(rolled_back):
    helm(rolled_back, "upgrade", CHART, {"rules": NEWER_RULES})
    assert len(read(rolled_back, POLICIES, "default")["spec"]["rules"]) == len(NEWER_RULES)
