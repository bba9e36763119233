"""Servers that hang, with the real agents, operator and controllers, and the commands for them."""

import pytest

from gpumend.api import keys
from gpumend.api.incident import read_incident
from gpumend.kube.resources import DEPLOYMENTS, DISRUPTION_BUDGETS, INCIDENTS
from gpumend.sandbox import manifests
from gpumend.sandbox.hardware import Cure, Symptom
from tests.cluster import eventually, stays
from tests.jobs.training import Training

AT_ONCE = {"deadlockAfter": "2s", "stuckAfter": "35m", "jobRestart": "1s"}


class Servers:
    """A Deployment with one replica on each GPU of a new node."""

    def __init__(self, pool, replicas=1, **options):
        self.pool, self.cluster, self.node = pool, pool.cluster, pool.node(gpus=max(replicas, 2))
        self.first = pool.deploy(self.node, "llm", replicas, **options)

    def running(self):
        return self.pool.running(self.node, "llm")

    def hang(self, pod):
        def there():
            machine = self.node.machine
            (pci,) = next(each.gpus for each in machine.tenants.values() if each.path.endswith(f"/{pod}"))
            return machine.hang_server([gpu.pci for gpu in machine.gpus].index(pci))

        return self.cluster.call(there)

    def replacement(self, *earlier):
        return eventually(lambda: set(self.running()) - {*self.first, *earlier}).pop()

    def incidents(self, state, count=1):
        """The incidents whose phase or wait is `state`, once there are this many."""

        def matching():
            found = map(read_incident, self.cluster.api.list(INCIDENTS.within(self.pool.namespace)))
            found = [i for i in found if state in (i.status.phase, i.status.waiting and i.status.waiting.reason)]
            return found if len(found) == count else None

        return eventually(matching)

    def gpumend(self, *words, **options):
        return self.cluster.gpumend(*words, "-n", self.pool.namespace, **options)

    def assert_node_was_left_alone(self):
        assert self.cluster.records(self.node.name) == [] and not self.cluster.node(self.node.name).cordoned


def test_the_replica_that_hangs_is_restarted_with_its_stacks_until_the_limit_is_reached(cluster, pool):
    pool.policy(timers=AT_ONCE, limits={"restarts": 1})
    servers = Servers(pool, 2)
    hung, healthy = servers.first
    servers.hang(hung)
    (incident,) = servers.incidents("Restarted")
    status = incident.status
    assert (str(incident.spec.workload), status.proven, status.server.kind) == ("Deployment/llm", True, "vLLM")
    assert status.stacks[0].stack.place == "engine.py:131"
    new = servers.replacement()
    assert set(servers.running()) == {healthy, new}
    explained = " ".join(servers.gpumend("explain", "deploy/llm").stdout.split())
    assert "vLLM server on port 8000 has served nothing" in explained and "engine.py:131" in explained

    servers.hang(new)
    assert servers.incidents("RestartLimit")[0].status.waiting.needs_person
    assert "Evicted 1 pod" in servers.gpumend("restart", "deploy/llm", "--yes").stdout
    eventually(lambda: new not in servers.running())
    assert healthy in servers.running()
    servers.assert_node_was_left_alone()


def test_a_server_whose_kernel_spins_is_restarted_once_and_its_node_is_not_repaired(cluster, pool):
    pool.policy(timers={**AT_ONCE, "stuckAfter": "15s"})
    servers = Servers(pool)
    servers.hang(servers.first[0])
    pool.strike(servers.node, Symptom.SPIN, Cure.EVICTION)
    assert servers.incidents("Restarted")[0].status.proven
    new = servers.replacement()
    eventually(lambda: not cluster.health(servers.node.name).status.faults)
    cluster.reconciled(servers.node.name)
    records = [record.status for record in cluster.records(servers.node.name)]
    assert servers.running() == [new] and not any(each.cordoned_at or each.steps for each in records)


def test_a_restart_waits_for_approval_and_for_the_disruption_budget(cluster, pool):
    pool.policy(mode="Approve", timers=AT_ONCE)
    servers = Servers(pool, budget={"minAvailable": 1})
    servers.hang(servers.first[0])
    servers.incidents("Approval")
    done = servers.gpumend("approve", "deploy/llm", "--yes")
    assert done.returncode == 0, done.stderr
    servers.incidents("EvictionRefused")
    assert servers.running() == servers.first
    cluster.api.delete(DISRUPTION_BUDGETS.within(pool.namespace), "llm")
    servers.incidents("Restarted")
    servers.replacement()
    servers.assert_node_was_left_alone()


def test_in_observe_it_is_only_reported_and_falling_asleep_ends_the_incident(cluster, pool):
    pool.policy(mode="Observe", timers=AT_ONCE)
    servers = Servers(pool)
    server = servers.hang(servers.first[0])
    events = eventually(lambda: [e for e in cluster.events(pool.namespace) if e["reason"] == "GpuJobHung"])
    assert "while 3 requests wait" in events[0]["message"]
    server.asleep = True
    servers.incidents("Ended")
    assert servers.running() == servers.first
    assert "no replica of" in servers.gpumend("restart", "deploy/llm", "--yes").stderr


@pytest.mark.parametrize("helps", [True, False])
def test_of_three_replicas_that_hang_together_one_is_restarted_and_the_rest_only_if_that_helps(cluster, pool, helps):
    pool.policy(timers=AT_ONCE, limits={"restarts": 2})
    servers = Servers(pool, 3)
    for pod in servers.first:
        servers.hang(pod)
    new = servers.replacement()
    assert len(set(servers.running()) & set(servers.first)) == 2
    if helps:
        assert sorted(bool(each.status.restart.helped) for each in servers.incidents("Restarted", 3)) == [0, 0, 1]
        eventually(lambda: len(set(servers.running()) - set(servers.first)) == 3)
    else:
        servers.hang(new)
        eventually(lambda: all(each.status.waiting.needs_person for each in servers.incidents("OtherReplica", 3)))
        stays(lambda: len(set(servers.running()) & {new, *servers.first}) == 3)
    servers.assert_node_was_left_alone()


def test_a_server_on_two_nodes_is_restarted_as_a_group(cluster, pool):
    pool.policy(timers=AT_ONCE)
    leader, worker = pool.add(2, gpus=1)
    body = manifests.deployment("llm", 2, manifests.pod_spec(1, nodeSelector={"pool": pool.name}))
    body["spec"]["template"]["metadata"]["labels"] = {"app": "llm", keys.JOB: "llm"}
    cluster.api.create(DEPLOYMENTS.within(pool.namespace), body)
    for node in (leader, worker):
        pool.wait_until_mapped(node, "llm")
    first = {*pool.running(leader), *pool.running(worker)}
    cluster.call(worker.machine.idle_rank, 0, "engine")
    cluster.call(leader.machine.hang_server, 0)
    eventually(lambda: len({*pool.running(leader), *pool.running(worker)} - first) == 2)
    (incident,) = map(read_incident, cluster.api.list(INCIDENTS.within(pool.namespace)))
    assert incident.status.proven and incident.status.members.pods == 2
    assert not cluster.records(leader.name) and not cluster.records(worker.name)


def test_a_server_in_a_job_may_be_paused_by_its_trainer_so_the_whole_job_restarts_only_after_stuck_after(cluster, pool):
    pool.policy(timers=AT_ONCE)
    job = Training(pool, 2)
    cluster.call(job.nodes[0].machine.hang_server, 0)
    cluster.call(job.nodes[1].machine.idle_rank, 0)
    status = job.incident("OwnTimeouts").status
    assert status.server and not status.proven and job.running() == job.pods
    pool.policy(timers={"stuckAfter": "1s"})
    job.incident("Restarted")
    job.assert_restarted_for_free()
    job.assert_no_node_was_touched()
