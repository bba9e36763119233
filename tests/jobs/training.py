"""A Job with one rank on each of a pool's new nodes."""

from gpumend.api import keys
from gpumend.api.incident import GpuJobIncident
from gpumend.kube.resources import INCIDENTS, JOBS, PODS
from gpumend.sandbox.hardware import Cure, Symptom
from gpumend.sandbox.jobs import training_job
from tests.cluster import eventually, turns


class Training:
    def __init__(self, pool, ranks, *, agent=True, gpus=1, **spec):
        self.pool, self.cluster, self.api = pool, pool.cluster, pool.api
        self.nodes = pool.add(ranks, gpus=gpus, agent=agent)
        manifest = training_job("train", ranks, {"pool": pool.name}, gpus, **spec)
        self.uid = self.api.create(JOBS.within(pool.namespace), manifest)["metadata"]["uid"]
        eventually(lambda: len(self.running()) == ranks)
        self.pods = self.running()
        """The first attempt's pods, by node."""
        for node in self.nodes if agent else ():
            pool.wait_until_mapped(node, "train")

    def pod_bodies(self):
        return self.api.list(PODS.within(self.pool.namespace))

    def running(self):
        alive = (pod for pod in self.pod_bodies() if "deletionTimestamp" not in pod["metadata"])
        return {
            pod["spec"]["nodeName"]: pod["metadata"]["name"] for pod in alive if pod["status"]["phase"] == "Running"
        }

    def marked(self):
        def is_marked(pod):
            return any(c["type"] == keys.POD_CONDITION and c["status"] == "True" for c in pod["status"]["conditions"])

        return {pod["metadata"]["name"] for pod in self.pod_bodies() if is_marked(pod)}

    def hang(self, culprit, *, works=False):
        """Every other rank waits for the one on this node."""
        if not works:
            self.cluster.call(culprit.machine.idle_rank, 0)
        for node in self.nodes:
            if node is not culprit:
                self.pool.strike(node, Symptom.SPIN, Cure.EVICTION)

    def incidents(self):
        return list(map(GpuJobIncident.model_validate, self.api.list(INCIDENTS.within(self.pool.namespace))))

    def incident(self, state, seconds=60):
        """The job's only incident, once `state` is its phase or what it waits for."""
        for _ in turns(seconds):
            found = self.incidents()
            assert len(found) <= 1, found
            status = found[0].status if found else None
            if status and state in (status.phase, status.waiting and status.waiting.reason):
                return found[0]
        raise AssertionError(f"never reached {state}: {status and status.wire()}")

    def events(self, reason):
        return [event for event in self.cluster.events(self.pool.namespace, "train") if event["reason"] == reason]

    def assert_no_failure_counted(self):
        status = self.api.get(JOBS.within(self.pool.namespace), "train")["status"]
        assert not status.get("failed") and not status.get("conditions")

    def assert_restarted_for_free(self):
        assert not set(self.running().values()) & set(self.pods.values())
        self.assert_no_failure_counted()

    def assert_no_node_was_touched(self):
        for node in self.nodes:
            assert self.cluster.records(node.name) == [] and not self.cluster.node(node.name).cordoned
