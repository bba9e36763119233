"""Which rejected pods count against their node."""

from datetime import UTC, datetime, timedelta

import pytest

from gpumend.api.base import timestamp
from gpumend.api.nodes import NodeFacts
from gpumend.api.remediation import GpuRemediation, RemediationStatus
from gpumend.plan import rejected_pods
from gpumend.plan.node import records
from tests.plan.world import World

NOW, GPU = datetime(2027, 1, 1, 12, tzinfo=UTC), "nvidia.com/gpu"
NO_SKEW = timedelta(0)
NONE_FREE = f"requested number of devices unavailable for {GPU}. Requested: 1, Available: 0"
PLUGIN_FAILS = "rpc error: code = Unknown desc = device plugin is gone"


def ago(seconds):
    return timestamp(NOW - timedelta(seconds=seconds))


def pod(age=10, limits=None, **status):
    meta = {"name": f"p{age}", "namespace": "team", "creationTimestamp": ago(age), "resourceVersion": "7"}
    containers = [{"name": "main", "resources": {"limits": {GPU: "1"} if limits is None else limits}}]
    return {"metadata": meta, "spec": {"containers": containers}, "status": {"startTime": ago(age), **status}}


def rejected(age=10, limits=None, cause=PLUGIN_FAILS, **status):
    message = f"Pod was rejected: Allocate failed due to {cause}, which is unexpected"
    return pod(age, limits, **{"phase": "Failed", "reason": "UnexpectedAdmissionError", "message": message, **status})


def node(ready_for=3600, ready="True", gpus=2, labels=None):
    status = {
        "conditions": [{"type": "Ready", "status": ready, "lastTransitionTime": ago(ready_for)}],
        "capacity": {GPU: "2"},
        "allocatable": {GPU: str(gpus)},
    }
    meta = {"name": "n", "uid": "u", "resourceVersion": "1", "creationTimestamp": ago(86400), "labels": labels or {}}
    return NodeFacts.of({"metadata": meta, "spec": {}, "status": status})


def plugin(age, ready_for=None, **meta):
    body = pod(age, {}, phase="Running", conditions=[{"type": "Ready", "lastTransitionTime": ago(ready_for or age)}])
    body["spec"]["volumes"] = [{"hostPath": {"path": "/var/lib/kubelet/device-plugins"}}]
    body["metadata"] |= meta
    return body


def fault(pods, on=None):
    alive = rejected_pods.NodePods.of([each for each in pods if each["status"]["phase"] != "Failed"], NOW, NO_SKEW)
    seen = list(filter(None, (rejected_pods.admission_of(each, NO_SKEW) for each in pods)))
    started = [each for each in seen if each.refusal is None]
    counted = [e for e in seen if e.refusal and rejected_pods.is_nodes_doing(e, on or node(), alive, NO_SKEW)]
    return rejected_pods.listed(rejected_pods.in_a_row(counted, started, NOW), [], began=None, now=NOW, boot_id="b")


def three(**options):
    return [rejected(age, **options) for age in (500, 200, 10)]


def test_three_in_ten_minutes_are_a_fault_that_quotes_the_kubelet():
    found = fault([pod(900, phase="Running"), *three()])
    assert found.code == "rejects-pods" and "team/p10" in found.message and PLUGIN_FAILS in found.message
    assert fault([plugin(900), *(rejected(age, cause=NONE_FREE) for age in (3, 2, 1))])
    assert fault([pod(5, limits={}, phase="Running"), *three()])


NO_FAULT = {
    "two": (three()[1:], None),
    "too far apart": ([rejected(601), *three()[1:]], None),
    "a pod started between": ([*three(), pod(100, phase="Running")], None),
    "a pod is pulling its image": ([*three(), pod(5, phase="Pending")], None),
    "a pod ran and failed": ([*three(), pod(5, phase="Failed", containerStatuses=[{"containerID": "c"}])], None),
    "made before a reboot": (three(), node(ready_for=5)),
    "they ran before the kubelet restarted": (three(containerStatuses=[{"state": {"terminated": {}}}]), None),
    "not ready": (three(), node(ready="False")),
    "nodeName on a full node": ([pod(900, {GPU: "2"}, phase="Running"), *three()], None),
    "nodeName for more than it has": (three(limits={GPU: "3"}), None),
    "nodeName for a kind that it lacks": (three(limits={"nvidia.com/mig-1g.10gb": "1"}), None),
    "it may have been full then": (three(cause=NONE_FREE), None),
    "the plugin is new": ([plugin(520), *three()], None),
    "the plugin has restarted since": ([plugin(9000, ready_for=5), *three()], None),
    "the plugin is being replaced": ([plugin(9000, deletionTimestamp=ago(-20)), *three()], None),
    "the plugin offers none": (three(), node(gpus=0)),
    "a MIG change": (three(), node(labels={"nvidia.com/mig.config.state": "pending"})),
    "a driver upgrade": (three(), node(labels={"nvidia.com/gpu-driver-upgrade-state": "pod-restart-required"})),
    "out of CPU": (three(reason="OutOfcpu"), None),
    "topology": (three(reason="TopologyAffinityError"), None),
    "evicted": (three(reason="Evicted"), None),
    "the CPU manager": (three(cause="not enough cpus available to satisfy request"), None),
    "another plugin": (three(limits={GPU: "1", "rdma/ib": "1"}, cause="no healthy devices rdma/ib"), None),
    "no GPU pods": (three(limits={"rdma/ib": "1"}), None),
    "too many time slices": (three(cause="request too large: maximum request size for shared resources is 1"), None),
}


@pytest.mark.parametrize("case", NO_FAULT)
def test_it_is_not_the_nodes_fault(case):
    assert fault(*NO_FAULT[case]) is None


def test_its_record_outlives_the_rejections_however_short_the_retention():
    brief = dict.fromkeys(("rebootsWithin", "resetsWithin", "restartsWithin"), "1s")
    world = World(1, timers={"retention": "1s"}, limits=brief)
    found = fault(three())
    status = RemediationStatus(phase="Succeeded", faults=[found], cordoned_at=NOW, finished_at=NOW)
    record = GpuRemediation(metadata={"name": "r"}, spec={"nodeName": "n0"}, status=status)
    snapshot = world.fleet.snapshot("n0", NOW)
    assert records.expiry(snapshot, record, snapshot.policy_spec) == NOW + rejected_pods.WITHIN
