"""Who uses a GPU, and so who is evicted, under HAMi, KAI, DRA and the platforms' own monitors."""

import pytest

from gpumend.api import keys
from gpumend.api.base import timestamp
from gpumend.api.nodes import is_gpu_resource
from gpumend.api.pods import PodFacts
from gpumend.kube.dra import devices_in
from gpumend.kube.resources import INCIDENTS, JOBS, NODES
from tests.plan.helpers import cordoned, needs_person, ran, steps, waiting
from tests.plan.neighbours import TOLERATES_ALL, Cluster, daemon, hami_pod, kai_pods, limits
from tests.plan.other_controllers import CHECK_JOB
from tests.plan.world import GPUS, Pod

A, B = GPUS
DEPLOY = "nvidia.com/gpu.deploy."


@pytest.mark.parametrize(
    ("names", "counts"),
    [
        ("gpu gpu.shared gpu-a100 pgpu mig-1g.5gb A100 a100-80gb H100.shared NVIDIA-L4 t4 GA102GL_A10 Tesla_T4", True),
        ("gpumem gpumem-percentage gpucores priority hostdev mlnxnics rdma_shared_device_a p0 p4p1 sriov_a100", False),
    ],
)
def test_which_of_nvidias_resources_are_gpus(names, counts):
    assert [name for name in names.split() if is_gpu_resource(f"nvidia.com/{name}") != counts] == []


@pytest.mark.parametrize(
    ("asked", "gpus"),
    [
        ({"nvidia.com/gpu": "1", "nvidia.com/gpumem": "3k", "nvidia.com/gpucores": "30"}, 1),
        ({"nvidia.com/gpumem": "3k"}, 1),
        ({"volcano.sh/vgpu-number": "2", "volcano.sh/vgpu-memory": "3k"}, 2),
        ({"deviceclass.resource.kubernetes.io/gpu.nvidia.com": "4"}, 4),
        ({"nvidia.com/hostdev": "8"}, 0),
    ],
)
def test_how_many_gpus_a_pod_has(asked, gpus):
    assert PodFacts.of(Pod("p", None, patch=limits(**asked)).body("n0")).gpus == gpus


def test_a_fraction_counts_by_its_annotation_until_kai_has_bound_it_and_then_by_its_labels():
    pod = Pod("p", None, annotations={"gpu-memory": "2000"})
    assert [PodFacts.of(pod.body(node)).gpus for node in (None, "n0")] == [1, 0]
    pod.labels = {"runai-gpu-group": "a", "runai-gpu-group/a": "a", "runai-gpu-group/b": "b"}
    assert PodFacts.of(pod.body("n0")).gpus == 2


@pytest.mark.parametrize(("resource", "claims"), [("example.com/accelerator", ("made",)), ("nvidia.com/gpu", ())])
def test_the_claim_for_an_extended_resource_is_read_unless_its_gpus_are_counted_already(resource, claims):
    patch = limits(**{resource: "1"}) | {"status": {"extendedResourceClaimStatus": {"resourceClaimName": "made"}}}
    assert PodFacts.of(Pod("p", None, patch=patch).body("n0")).claims == claims


def test_a_claim_that_is_not_allocated_counts_by_its_requests():
    gpu = {"deviceClassName": "gpu.nvidia.com"}
    requests = [{"exactly": gpu}, {"firstAvailable": [gpu]}, {"exactly": gpu | {"adminAccess": True}}, {"exactly": {}}]
    found = devices_in([{"spec": {"devices": {"requests": requests}}}])
    assert (found.gpus, found.admin_access) == (2, True)


# A stuck GPU


def stuck(world, gpu=A):
    world.fault("n0", gpu, cure="RestartWorkload")
    world.run(90, 30)
    return world


@pytest.mark.parametrize("owner", ["Deployment", "Job"])
def test_under_hami_only_the_pod_that_its_scheduler_put_on_the_stuck_gpu_goes(owner):
    pods = hami_pod("hung", A, doing="waiting"), hami_pod("well", B)
    for pod in pods:
        pod.owner = f"{owner}/{pod.name}"
    world = stuck(Cluster(*pods))
    assert (world.evicted, ran(world)) == (["hung"], []) and bool(world.listed(INCIDENTS)) == (owner == "Job")


@pytest.mark.parametrize("owner", ["Deployment", "Job"])
@pytest.mark.parametrize("other_is_placed", [False, True])
def test_pods_that_cannot_be_placed_stay_and_a_person_is_asked(owner, other_is_placed):
    pods = hami_pod("one", A, annotated=False), hami_pod("other", B, annotated=other_is_placed)
    for pod in pods:
        pod.owner = f"{owner}/{pod.name}"
    world = stuck(Cluster(*pods))
    assert (world.evicted, ran(world), cordoned(world)) == ([], [], False)
    assert (waiting(world), needs_person(world)) == ("WorkloadProtected", True)


def test_a_pod_that_cannot_be_placed_is_not_next_when_the_stuck_one_has_gone():
    world = Cluster(Pod("hung", A), hami_pod("idle", B, annotated=False))
    world.fault("n0", A, cure="RestartWorkload")
    while not world.evicted:
        world.run(5, 1)
    world.box.pods.pop(0)
    world.report("n0")
    world.calm_down()
    assert world.evicted == ["hung"]


def test_a_nodes_only_running_gpu_pod_needs_no_placing():
    pulling = Pod("pulling", B, placed=False, patch={"status": {"phase": "Pending", "containerStatuses": []}})
    assert stuck(Cluster(hami_pod("hung", A, annotated=False), pulling)).evicted == ["hung"]


@pytest.mark.parametrize("owner", ["Deployment/hung", "Job/hung"])
def test_a_stuck_fraction_is_restarted_and_its_reservation_is_left_to_kai(owner):
    world = stuck(Cluster(*kai_pods("hung", A, owner=owner, doing="waiting"), *kai_pods("well", B)))
    assert world.evicted == ["hung"] and {pod.gpu for pod in world.box.pods} == {B}


def test_a_monitor_on_a_stuck_gpu_is_neither_restarted_nor_counted():
    exporter = Pod("exporter", A, owner="DaemonSet/exporter", patch=limits())
    world = Cluster(exporter, Pod("hung", A))
    world.claim(exporter, adminAccess=True)
    assert stuck(world).evicted == ["hung"]
    assert [pod["name"] for pod in world.status("n0")["evictedPods"]] == ["hung"]


# Drains


def test_a_reboot_never_evicts_a_reservation_so_its_sharers_budget_holds():
    reservation, sharer = kai_pods("server", B, protected=True)
    world = Cluster(reservation, sharer, escalation={"lastNode": "Allow"})
    world.fault("n0", A, cure="RebootNode", remedy="RebootNode")
    world.run(30)
    assert (world.evicted, ran(world), waiting(world)) == ([], [], "EvictionRefused")
    sharer.protected = False
    world.run(30, 30)
    assert (world.evicted, ran(world)) == (["server"], ["RebootNode"])


def test_a_reset_under_kai_takes_one_gpus_sharers_and_waits_for_their_reservation():
    world = Cluster(*kai_pods("victim", A), *kai_pods("well", B))
    world.fault("n0", A)
    world.run(3, 30)
    assert (world.evicted, ran(world)) == (["victim"], ["ResetGPU"])
    assert world.running_at_order == {"well", "gpu-reservation-n0-well"}


def test_a_reset_under_hami_spares_the_pods_that_are_known_to_be_elsewhere():
    world = Cluster(hami_pod("victim", A), hami_pod("well", B), hami_pod("unknown", B, annotated=False))
    world.fault("n0", A)
    world.run(5)
    assert (sorted(world.evicted), ran(world)) == (["unknown", "victim"], ["ResetGPU"])


def dra_stack(*pods, standalone=False, **policy):
    """The GPU Operator's DRA stack; or the driver's own chart, and an exporter that no node label stops."""
    switches = (
        {} if standalone else {DEPLOY + name: "true" for name in ("dcgm-exporter-dra", "dra-validator", "dra-driver")}
    )
    daemons = [daemon(key.removeprefix(DEPLOY), selects={key: "true"}) for key in switches] or [
        daemon("exporter"),
        daemon("dra-driver", labels={"nvidia-dra-driver-gpu-component": "kubelet-plugin"}),
    ]
    world = Cluster(*daemons, *pods, labels=switches, **policy)
    for pod in daemons[:-1]:
        world.claim(pod, adminAccess=True)
    world.has_open(*daemons)
    return world


@pytest.mark.parametrize("standalone", [False, True])
def test_dra_monitors_are_no_jobs_and_the_driver_is_stopped_after_them(standalone):
    world = dra_stack(standalone=standalone)
    labels = dict(world.node("n0")["metadata"]["labels"])
    world.fault("n0", A, severity="Degraded")
    world.run(4, 40)
    assert steps(world) == ["ResetGPU Succeeded"] and world.running_at_order == set()
    assert world.node("n0")["metadata"]["labels"] == labels and len(world.box.pods) == len(world.daemons)


def test_a_planned_test_does_not_wait_for_a_dra_monitor():
    world = dra_stack()
    world.box.can_test()
    world.report("n0")
    world.maintain("Test")
    world.run(10, 20)
    assert world.box.tested and world.evicted == []


def test_a_reset_drains_a_compute_domain_and_waits_for_its_daemon():
    imex = daemon("imex", labels={"resource.nvidia.com/computeDomain": "1"}, patch=TOLERATES_ALL)
    member = Pod("member", B)
    world = dra_stack(imex, member, Pod("other", B))
    for pod in (imex, member):
        world.claim(pod, driver="compute-domain.nvidia.com")
    world.fault("n0", A)
    world.run(4, 40)
    assert (world.evicted, ran(world), world.running_at_order) == (["member"], ["ResetGPU"], {"other"})


def test_gkes_managed_dcgm_is_paused_by_default_and_comes_back():
    version = {"cloud.google.com/gke-gpu-driver-version": "latest"}
    exporter = daemon("dcgm-exporter", selects=version, patch=TOLERATES_ALL)
    world = Cluster(exporter, Pod("other", B), labels={"cloud.google.com/gke-accelerator": "h100", **version})
    world.has_open(exporter)
    world.fault("n0", A)
    world.run(4, 40)
    assert (steps(world), world.evicted, world.running_at_order) == (["ResetGPU Succeeded"], [], {"other"})
    assert exporter in world.box.pods and version.items() <= world.node("n0")["metadata"]["labels"].items()


@pytest.mark.parametrize("policy", [{}, {"reset": {"stopPods": [{"app": "ours"}]}}])
@pytest.mark.parametrize(
    "labels",
    [
        {"k8s-app": "dcgm-server"},
        {"app.kubernetes.io/component": "hami-device-plugin"},
        {"app.kubernetes.io/name": "dcgm-exporter"},
    ],
)
def test_well_known_monitors_are_evicted_for_a_reset(labels, policy):
    monitor = daemon("monitor", labels=labels)
    world = Cluster(monitor, **policy)
    world.has_open(monitor)
    world.fault("n0", A)
    world.run(4, 40)
    assert (steps(world), world.running_at_order) == (["ResetGPU Succeeded"], set()) and monitor in world.box.pods


def test_ekss_agent_missing_the_dcgm_that_was_stopped_does_not_call_the_reset_off():
    server = daemon("dcgm-server", labels={"k8s-app": "dcgm-server"})
    world = Cluster(server)
    world.fault("n0", A)
    world.calm_down()
    assert server.dies_at
    error = {"type": "AcceleratedHardwareReady", "status": "False", "lastTransitionTime": timestamp(world.now)}
    world.patch(NODES, "n0", {"status": {"conditions": [error]}})
    world.run(4, 40)
    assert steps(world) == ["ResetGPU Succeeded"]


@pytest.mark.parametrize(
    ("holder", "advice"),
    [
        (lambda: daemon("metrics"), "reset.stopPods"),
        (lambda: daemon("driver", selects={f"{DEPLOY}driver": "true"}), "the driver would go with it"),
        (lambda: daemon("metrics", labels={"k8s-app": "dcgm-server"}, patch=TOLERATES_ALL), "reset.extraMonitors"),
    ],
)
def test_a_reset_that_a_monitor_rules_out_is_skipped_before_anything_is_evicted(holder, advice):
    holder = holder()
    world = Cluster(holder, Pod("victim", A), labels={f"{DEPLOY}driver": "true"}, mode="Approve")
    world.has_open(holder)
    world.fault("n0", A)
    world.run(4)
    assert (steps(world), world.evicted, world.status("n0")["rung"]) == (["ResetGPU Skipped"], [], "RebootNode")
    assert advice in world.status("n0")["steps"][0]["message"]


def test_a_monitor_of_another_gpu_rules_out_nothing():
    world = Cluster(holder := daemon("metrics"))
    world.has_open(holder, gpus=[B])
    world.fault("n0", A)
    world.run(5)
    assert steps(world) == ["ResetGPU Succeeded"]


def test_a_privileged_job_that_has_the_gpu_open_leaves_as_a_bystander_does():
    privileged = Pod("privileged", B)
    world = Cluster(privileged, Pod("other", B), drain={"bystandersFinishWithin": "1h"})
    world.has_open(privileged, gpus=[A])
    world.fault("n0", A)
    world.run(50)
    assert (world.evicted, waiting(world)) == ([], "JobsFinishing")
    world.run(20)
    assert (world.evicted, steps(world)) == (["privileged"], ["ResetGPU Succeeded"])


# The site's check Job


@pytest.mark.parametrize(
    ("status", "reason", "outcome"),
    [
        ({"phase": "Failed", "reason": "UnexpectedAdmissionError"}, "BackoffLimitExceeded", "Interrupted"),
        (
            {"phase": "Failed", "containerStatuses": [{"state": {"terminated": {"reason": "StartError"}}}]},
            "",
            "Interrupted",
        ),
        ({"phase": "Pending", "containerStatuses": [{"state": {"waiting": {}}}]}, "DeadlineExceeded", "Interrupted"),
        ({"phase": "Running"}, "DeadlineExceeded", "Failed"),
        ({"phase": "Failed", "containerStatuses": [{"state": {"terminated": {"reason": "Error"}}}]}, "", "Failed"),
    ],
)
def test_a_check_job_fails_the_step_only_if_its_pod_ran(status, reason, outcome):
    world = Cluster(checks={"job": CHECK_JOB}, escalation={"lastNode": "Allow"})
    world.check_jobs = lambda _: None
    world.fault("n0", A)
    while not world.store[JOBS]:
        world.run(0.1, 1)
    (job,) = world.store[JOBS].values()
    assert "nodeName" not in job["spec"]["template"]["spec"]
    owner = {"apiVersion": "batch/v1", "kind": "Job", "controller": True, **job["metadata"]}
    patch = {"metadata": {"ownerReferences": [owner]}, "status": status}
    world.box.pods.append(Pod("check", None, namespace=keys.DEFAULT_NAMESPACE, patch=patch))
    world.run(0.2, 2)
    if reason == "DeadlineExceeded":
        world.box.pods.clear()
    failed = {"type": "Failed", "status": "True", "reason": reason, "lastTransitionTime": timestamp(world.now)}
    world.patch(JOBS, job["metadata"]["name"], {"status": {"conditions": [failed]}})
    world.run(20)
    assert steps(world)[0] == f"ResetGPU {outcome}" and ("RebootNode" in ran(world)) == (outcome == "Failed")
