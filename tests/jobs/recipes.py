"""The recipes in examples/, applied as they are but for the node pool."""

import re

from gpumend.api.incident import GpuJobIncident
from gpumend.kube.resources import INCIDENTS, PODS
from gpumend.sandbox.hardware import Cure, Symptom
from tests.cluster import eventually
from tests.generated import ROOT

EXAMPLES = ROOT / "examples"
GPUS = 8
PODS_IN_A_RECIPE = 4


def recipe(pool, name):
    return re.sub(r"\bpool: \w+", f"pool: {pool.name}", (EXAMPLES / name).read_text())


def kubectl(pool, *arguments, stdin=None):
    done = pool.cluster.kubectl("-n", pool.namespace, *arguments, stdin=stdin)
    assert done.returncode == 0, done.stderr
    return done.stdout


def apply(pool, text):
    kubectl(pool, "create", "--validate=strict", "-f-", stdin=text)


def running(pool):
    """The pods that run and are not on their way out."""
    pods = pool.api.list(PODS.within(pool.namespace), fields="status.phase=Running")
    return [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]


def uids(pods):
    return {pod["metadata"]["uid"] for pod in pods}


def nodes_of(pods):
    return {pod["spec"]["nodeName"] for pod in pods}


class RecipeJob:
    """A recipe's four pods, each on a whole node."""

    def __init__(self, pool, text, spare=1):
        self.pool, self.cluster = pool, pool.cluster
        self.nodes = {node.name: node for node in pool.add(PODS_IN_A_RECIPE + spare, gpus=GPUS)}
        apply(pool, text)
        self.first = sorted(self.all_running(), key=lambda pod: pod["metadata"]["name"])
        """The first attempt's pods."""
        for pod in self.first:
            pool.wait_until_mapped(self.node_of(pod), pod["metadata"]["name"])

    def node_of(self, pod):
        return self.nodes[pod["spec"]["nodeName"]]

    def all_running(self, without=()):
        """Waits until every pod runs, and none of them is one of these."""

        def look():
            pods = running(self.pool)
            return len(pods) == PODS_IN_A_RECIPE and not uids(pods) & uids(without) and pods

        return eventually(look, 120)

    def _wait_for(self, culprit, among):
        for pod in among or self.first:
            for gpu in range(GPUS) if pod is not culprit else ():
                self.node_of(pod).machine.break_gpu(gpu, Symptom.SPIN, Cure.EVICTION)

    def hang(self, culprit, among=None):
        """This pod's ranks sleep, and the others wait for them."""

        def at_once():
            for gpu in range(GPUS):
                self.node_of(culprit).machine.idle_rank(gpu)
            self._wait_for(culprit, among)

        self.cluster.call(at_once)

    def lose_gpu(self, victim, among=None, *, others_wait=True):
        """A GPU of this pod falls off the bus, and its node's reboot outlasts the test."""

        def at_once():
            self.node_of(victim).reboot_seconds = 3600
            self.node_of(victim).machine.break_gpu(0, Symptom.LOST, Cure.REBOOT)
            if others_wait:
                self._wait_for(victim, among)

        self.cluster.call(at_once)

    def incidents(self):
        return list(map(GpuJobIncident.model_validate, self.pool.api.list(INCIDENTS.within(self.pool.namespace))))

    def only_incident(self, reason, culprit):
        """The job's one incident, once it is over. It must name this pod and no other."""
        eventually(lambda: (found := self.incidents()) and all(each.status.phase.closed for each in found))
        (incident,) = self.incidents()
        suspects = [(suspect.pod_uid, suspect.node) for suspect in incident.status.suspects]
        assert incident.status.reason == reason
        assert suspects == [(culprit["metadata"]["uid"], culprit["spec"]["nodeName"])], incident.status.suspects
        events = eventually(lambda: self.cluster.events(self.pool.namespace, incident.spec.workload.name))
        assert incident.spec.workload.uid in {event["involvedObject"]["uid"] for event in events}
        return incident

    def repaired_nodes(self):
        return {name for name in self.nodes if self.cluster.records(name) or self.cluster.node(name).cordoned}

    def assert_recovers_from_a_hang(self, culprit, among=None):
        """One incident, new pods, and no node touched. Returns the incident."""
        self.hang(culprit, among)
        second = self.all_running(without=among or self.first)
        incident = self.only_incident("Hung", culprit)
        assert incident.status.phase == "Restarted" and self.repaired_nodes() == set()
        assert uids(running(self.pool)) == uids(second)
        return incident

    def assert_recovers_from_a_lost_gpu(self, victim, among=None):
        """One incident, and new pods away from the one node that is repaired. Returns the incident."""
        self.lose_gpu(victim, among)
        second = self.all_running(without=among or self.first)
        incident = self.only_incident("HardwareFault", victim)
        assert self.repaired_nodes() == nodes_of([victim]) and not nodes_of([victim]) & nodes_of(second)
        assert uids(running(self.pool)) == uids(second)
        return incident
