"""No step under running work, and disruption budgets hold."""

import time
from datetime import UTC, datetime

import pytest
import yaml

from gpumend.api import keys
from gpumend.api.nodes import SLURM_REASON
from gpumend.api.pods import PodFacts
from gpumend.controller.cache.fleet import Fleet
from gpumend.controller.node.execute import Executor
from gpumend.controller.node.external import Remediators
from gpumend.controller.node.on_demand import OnDemandReader
from gpumend.kube.resources import DISRUPTION_BUDGETS, PODS
from gpumend.observe.events import Events
from gpumend.plan.actions import Evict
from gpumend.sandbox import manifests
from gpumend.sandbox.hardware import Cure, Symptom, Tenant
from tests.cluster import assert_nothing_left, did, eventually, stays, steps
from tests.generated import ROOT


@pytest.mark.promise(2)
def test_a_blocked_drain_names_pod_and_budget_frees_its_slot_and_tries_again(cluster, pool):
    pool.policy(budget={"maxRepairing": 1}, drain={"blockedAfter": "1s", "retryAfter": "3s"})
    blocked, other = pool.add(2)
    (pod,) = pool.deploy(blocked, "precious", budget={"minAvailable": 1})
    pool.strike(blocked, Symptom.XID_119, Cure.RESET)
    cluster.record(blocked.name, "EvictionRefused")
    pool.strike(other, Symptom.XID_119, Cure.RESET)

    cluster.record(other.name, "Succeeded")
    eventually(lambda: cluster.record(blocked.name, "EvictionRefused").status.waiting.needs_person)
    record = cluster.record(blocked.name, "EvictionRefused")
    assert pod in record.status.waiting.message and "budget precious" in record.status.waiting.message
    eventually(lambda: "EvictionRefused" in [event["reason"] for event in cluster.events(name=record.name)])
    assert pool.running(blocked) == [pod] and did(blocked, "reset") == []

    cluster.api.delete(DISRUPTION_BUDGETS.within(pool.namespace), "precious")
    cluster.record(blocked.name, "Succeeded")


@pytest.mark.promise(2)
def test_a_policy_may_go_past_a_budget_only_for_pods_whose_own_gpu_is_dead(cluster, pool):
    pool.policy(drain={"timeout": "1s", "blockedAfter": "2s", "onTimeout": "DeletePodsOnFaultyGPU"})
    node = pool.node()
    pool.deploy(node, "victim", budget={"minAvailable": 1})
    bystander = pool.deploy(node, "bystander", budget={"minAvailable": 1})
    pool.strike(node, Symptom.XID_119, Cure.REBOOT, refuses_reset=True)

    eventually(lambda: did(node, "reset"))
    cluster.record(node.name, "EvictionRefused")
    # A person is asked only after blockedAfter, so by then the bystander's timeout has passed too.
    eventually(lambda: (wait := cluster.records(node.name)[-1].status.waiting) and wait.needs_person)
    cluster.reconciled(node.name)
    stays(lambda: pool.running(node) == bystander, 1)

    pool.policy(drain={"timeout": "1s", "onTimeout": "Quarantine"})
    assert cluster.record(node.name, "Quarantined").status.reason == "DrainTimedOut"
    assert did(node, "reboot") == []


@pytest.mark.promise(1)
def test_a_pod_that_tolerates_everything_and_keeps_coming_back_is_a_named_blocker(cluster, pool):
    pool.policy(limits={"resets": 0}, drain={"quietFor": "5s"})
    node = pool.node()
    pool.deploy(node, "limpet", gpus=0, tolerations=[{"operator": "Exists"}])
    pool.strike(node, Symptom.XID_119, Cure.REBOOT)

    assert "Deployment/limpet" in cluster.record(node.name, "PodKeepsReturning").status.waiting.message
    cluster.reconciled(node.name)
    stays(lambda: did(node, "reboot") == [], 2)


@pytest.mark.promise(1)
def test_the_agent_looks_again_and_does_not_act_under_work_that_kubernetes_cannot_see(cluster, pool):
    pool.policy()
    node = pool.node()
    node.machine.tenants["stray"] = Tenant("python (pid 4242)", gpus=("0000:07:00",))
    pool.strike(node, Symptom.XID_119, Cure.RESET)

    assert "pid 4242" in cluster.record(node.name, "WorkloadPresent").status.waiting.message
    assert steps(cluster.record(node.name, "Quarantined")) == ["ResetGPU NotRun"] * 3 + ["Quarantine Succeeded"]
    assert did(node, "reset") == did(node, "reboot") == []


def test_bystanders_get_time_to_finish_and_the_victim_does_not(cluster, pool):
    pool.policy(limits={"resets": 0}, drain={"bystandersFinishWithin": "4s"})
    node = pool.node()
    pool.deploy(node, "victim")
    staying = pool.deploy(node, "bystander") + pool.deploy(node, "service", gpus=0)
    struck = time.time()
    pool.strike(node, Symptom.XID_119, Cure.REBOOT)

    cluster.record(node.name, "JobsFinishing")
    assert pool.running(node) == staying
    cluster.record(node.name, "Succeeded")
    assert did(node, "reboot")[0].at.timestamp() - struck >= 4


def test_a_stuck_pod_stays_if_it_says_never_or_has_no_owner(cluster, pool):
    pool.policy()
    patient, bare = pool.add(2)
    pool.deploy(patient, "barrier", annotations={keys.STUCK_AFTER: "never"})
    cluster.api.create(
        PODS.within(pool.namespace),
        {"metadata": {"name": "notebook"}, "spec": manifests.pod_spec(1, nodeName=bare.name)},
    )
    pool.wait_until_mapped(bare, "notebook")
    for node in (patient, bare):
        pool.strike(node, Symptom.SPIN, Cure.EVICTION)

    for node in (patient, bare):
        cluster.record(node.name, "WorkloadProtected")
        cluster.reconciled(node.name)
        stays(lambda node=node: pool.running(node) and not cluster.node(node.name).cordoned, 1)


@pytest.mark.promise(2)
def test_an_eviction_does_not_hit_a_new_pod_of_the_same_name(cluster, pool):
    # The pods run, because the API server retries a Pending pod's eviction for ten seconds before it refuses.
    node, pods = pool.node(agent=False), PODS.within(pool.namespace)

    def start():
        body = {"metadata": {"name": "web-0"}, "spec": manifests.pod_spec(nodeName=node.name)}
        created = cluster.api.create(pods, body)
        eventually(lambda: pool.running(node) == ["web-0"])
        return PodFacts.of(created)

    old = start()
    cluster.api.delete(pods, "web-0")
    eventually(lambda: cluster.api.get(pods, "web-0") is None)
    new = start()

    async def evict(pod):
        api, fleet = cluster.sandbox.api, Fleet("gpumend", print)
        executor = Executor(
            api, fleet, OnDemandReader(api, fleet, Remediators(api), print), Remediators(api), Events(api), print
        )
        await executor.run(fleet.snapshot("any", datetime.now(UTC)), Evict((pod,), "a test"))

    cluster.wait(evict(old))
    assert pool.running(node) == ["web-0"]
    cluster.wait(evict(new))
    assert pool.running(node) == []


def test_the_slurm_recipe_waits_until_slinky_says_that_the_worker_is_drained(cluster, pool):
    """The test stands in for Slinky's controller."""
    recipe = yaml.safe_load((ROOT / "examples/slurm.yaml").read_text())["spec"]
    pool.policy(**recipe | {"nodeSelector": {"matchLabels": {"pool": pool.name}}})
    node, where = pool.node(), PODS.within(pool.namespace)
    owner = {"apiVersion": "slinky.slurm.net/v1beta1", "kind": "NodeSet", "name": "w", "uid": "w", "controller": True}
    meta = {"name": "worker", "ownerReferences": [owner]}
    cluster.api.create(where, {"metadata": meta, "spec": manifests.pod_spec(2, nodeName=node.name)})
    pool.wait_until_mapped(node, "worker")

    def slurm_says(**states):
        conditions = [{"type": f"SlurmNodeState{state}", "status": str(holds)} for state, holds in states.items()]
        cluster.api.patch(
            where, "worker", {"status": {"conditions": conditions}}, subresource="status", kind="strategic"
        )

    slurm_says(Mixed=True)
    pool.strike(node, Symptom.XID_119, Cure.RESET)
    assert cluster.record(node.name, "SlurmDrain").status.waiting.needs_person
    assert "Xid 119" in cluster.node(node.name).annotations[SLURM_REASON]
    slurm_says(Drain=True)
    eventually(lambda: "Slurm is draining" in cluster.record(node.name, "SlurmDrain").status.waiting.message)
    assert pool.running(node) == ["worker"] and did(node, "reset") == []
    assert "Drain the node in Slurm" in cluster.gpumend("explain", node.name).stdout

    slurm_says(Mixed=False, Idle=True)
    assert steps(cluster.record(node.name, "Succeeded")) == ["ResetGPU Succeeded"]
    assert_nothing_left(cluster, node)
