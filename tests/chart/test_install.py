"""Install, upgrade and uninstall on a real API server. Hooks need a kubelet, so `make test-node` runs those."""

import json
import subprocess
import sys

from gpumend.api import keys
from gpumend.api.dra import rule_body
from gpumend.sandbox.control_plane import ControlPlane
from tests.chart.helm import AGENT, CHART, OPERATOR, WITH_HOOKS, eventually, succeed, template
from tests.cluster import RULES

RECORD = {
    "apiVersion": keys.API_VERSION,
    "kind": "GpuRemediation",
    "metadata": {"name": "r"},
    "spec": {"nodeName": "n"},
}
EVERY_PERMISSION = "--set-json=operator.permissions=" + json.dumps(
    dict.fromkeys(["deletePods", "deleteNodes", "externalRemediation", "checkJobs", "deviceTaints"], True)
)


def helm(plane: ControlPlane, *arguments: str) -> str:
    upgrade = ("upgrade", "--install", "gpumend", CHART, "--namespace=gpumend", "--no-hooks")
    return succeed(plane.run("helm", *upgrade, "--reset-values", *arguments))


def get(plane: ControlPlane, what: str, path: str) -> str:
    return succeed(plane.run("kubectl", "get", what, "--namespace=gpumend", f"--output=jsonpath={path}"))


def can(plane: ControlPlane, user: str, *request: str) -> bool:
    return plane.run("kubectl", "auth", "can-i", f"--as={user}", *request).stdout.startswith("yes")


def test_one_install_gives_a_policy_that_only_observes(plane):
    assert "OBSERVE mode" in helm(plane)
    assert get(plane, "gpuremediationpolicy/default", "{.spec.mode} {.spec.budget.maxCordoned}") == "Observe 25%"


def test_watch_only_takes_away_the_rights_to_act(plane):
    helm(plane)
    eventually(lambda: can(plane, OPERATOR, "patch", "nodes"), "the operator may cordon")
    assert can(plane, OPERATOR, "create", "pods", "--subresource=eviction")
    assert not can(plane, OPERATOR, "delete", "pods")
    assert not can(plane, OPERATOR, "create", "devicetaintrules")

    assert "WATCH-ONLY" in helm(plane, "--set-json=agent.actions=[]", EVERY_PERMISSION)
    eventually(lambda: not can(plane, OPERATOR, "patch", "nodes"), "the operator may not cordon")
    assert not can(plane, OPERATOR, "create", "pods", "--subresource=eviction")
    assert not can(plane, OPERATOR, "delete", "pods")
    assert not can(plane, OPERATOR, "delete", "nodes")
    assert not can(plane, OPERATOR, "create", "devicetaintrules")
    assert can(plane, OPERATOR, "patch", "nodes", "--subresource=status")
    assert can(plane, AGENT, "patch", "gpuhealths", "--subresource=status")
    assert "--allow" not in get(plane, "daemonset/gpumend-agent", "{..args}")


def test_the_right_to_write_leases_ends_at_medik8s(plane):
    helm(plane, EVERY_PERMISSION)
    succeed(plane.run("kubectl", "create", "namespace", "medik8s-leases"))

    def create_in(namespace: str) -> subprocess.CompletedProcess[str]:
        lease = json.dumps({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": "node-a"}})
        return plane.run(
            "kubectl", "create", "-n", namespace, f"--as={OPERATOR}", "--dry-run=server", "-f-", stdin=lease
        )

    eventually(lambda: "writes Leases only" in create_in("kube-node-lease").stderr, "a kubelet's Lease is refused")
    succeed(create_in("medik8s-leases"))


def test_the_operator_may_taint_only_one_named_device_and_lift_only_its_own_taints(plane):
    helm(plane, EVERY_PERMISSION)
    usual = {"apiVersion": RULES.api_version, "kind": "DeviceTaintRule", **rule_body("node.example.com", "gpu-0")}
    name, selector, taint = usual["metadata"]["name"], usual["spec"]["deviceSelector"], usual["spec"]["taint"]

    def create(name: str = name, user: str = OPERATOR, **spec: object) -> subprocess.CompletedProcess[str]:
        body = {**usual, "metadata": {"name": name}, "spec": usual["spec"] | spec}
        return plane.run("kubectl", "create", f"--as={user}", "-f-", stdin=json.dumps(body))

    eventually(lambda: "its own DeviceTaintRules" in create("mine").stderr, "a rule of another name is refused")
    partial = ({key: selector[key] for key in selector if key != lacking} for lacking in selector)
    for other in (None, {}, *partial, selector | {"device": "gpu-1"}, selector | {"driver": "example.com"}):
        assert "selects one device" in create(deviceSelector=other).stderr, other
    for other in (taint | {"effect": "NoExecute"}, taint | {"key": "example.com/other"}):
        assert "sets only the taint" in create(taint=other).stderr
    succeed(create())
    succeed(create("a-persons", user=""))
    delete = ("kubectl", "delete", "devicetaintrule", f"--as={OPERATOR}")
    assert "its own DeviceTaintRules" in plane.run(*delete, "a-persons").stderr
    succeed(plane.run(*delete, name))


def test_install_crds_upgrades_an_old_crd_and_keeps_its_objects(plane):
    helm(plane)
    succeed(plane.run("kubectl", "apply", "-f-", stdin=json.dumps(RECORD)))
    crd, field = (
        "crd/gpuremediations.gpumend.dev",
        "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/reason",
    )
    succeed(plane.run("kubectl", "patch", crd, "--type=json", "-p", json.dumps([{"op": "remove", "path": field}])))

    program = "import typer; from gpumend.cli.install import install_crds; typer.run(install_crds)"
    printed = succeed(
        subprocess.run([sys.executable, "-c", program], env=plane.environment, capture_output=True, text=True)
    )

    assert printed.count("is up to date") == 5
    assert get(plane, crd, "{.spec.versions[0].schema..spec.properties.reason.type}") == "string"
    assert get(plane, "gpuremediation/r", "{.spec.nodeName}") == "n"


def test_uninstall_keeps_the_records_and_plain_manifests_can_take_over(plane):
    helm(plane)
    succeed(plane.run("kubectl", "apply", "-f-", stdin=json.dumps(RECORD)))
    succeed(plane.run("helm", "uninstall", "gpumend", "--namespace=gpumend", "--no-hooks"))
    assert get(plane, "gpuremediation/r", "{.spec.nodeName}") == "n"

    manifests = succeed(template("--include-crds"))
    for _ in range(2):  # The second time, nothing may be immutable.
        applied = succeed(plane.run("kubectl", "apply", "-f-", stdin=manifests))
    assert "job.batch/" not in applied, "kubectl would run a hook at once"
    assert get(plane, "gpuremediationpolicy/default", "{.spec.mode}") == "Observe"

    # The API server is the judge of the hooks' manifests too, and of Pod Security.
    succeed(plane.run("kubectl", "label", "namespace", "gpumend", "pod-security.kubernetes.io/warn=restricted"))
    everything = succeed(template(WITH_HOOKS, "--set=priorityQuota=true,agent.simulatedGPUs=2,logFormat=json"))
    checked = plane.run("kubectl", "apply", "--dry-run=server", "-f-", stdin=everything)
    assert succeed(checked).count("job.batch") == 2
    assert "would violate" not in checked.stderr
    succeed(plane.run("kubectl", "delete", "-f-", stdin=succeed(template())))
