"""The promise that a job is one thing, checked against a World at each eviction and at any other moment."""

from collections import Counter
from datetime import datetime

from gpumend.kube.resources import HEALTHS, INCIDENTS, NODES, REMEDIATIONS

STALLS = ("hang", "evaluation", "crash", "deletion", "dead GPU")
"""What the rank that the others wait for does: sleeps, works, fails, is deleted, or loses its GPU."""


class JobPromises:
    """Stalls a World's jobs, and so knows which of them are making progress."""

    def __init__(self, world):
        self.world = world
        world.on_evict = self.evicted
        self.stalls, self.hangs = Counter(), Counter()
        """How many of each a job has had, by namespace."""
        self.restarted_at = {}
        """By the incident's UID, when its restart was first seen to have begun."""
        self.forbids = None
        """The node and the pod of a member that forbids its job's restart, for as long as that pod runs."""
        self.may_be_held = set()
        """The nodes that have had a hardware fault, or a stuck pod that waits for no other."""

    def stall(self, job, name, how):
        world, pod = self.world, job.ranks[name]
        self.stalls[job.namespace] += 1
        if job.independent:
            self.may_be_held.add(name)
            world.set_doing(pod, "waiting")
            return
        self.hangs[job.namespace] += how != "evaluation"
        world.wait_for(job, name, "working" if how == "evaluation" else "sleeping")
        if how == "crash":
            pod.failed_at = world.now
        elif how == "deletion":
            world.boxes[name].pods.remove(pod)
        elif how == "dead GPU":
            self.may_be_held.add(name)
            world.fault(name, job.gpu)

    def evicted(self, name, pod):
        (job,) = (job for job in self.world.jobs if job.namespace == pod.namespace)
        assert pod.doing != "working", "a pod that was making progress was evicted"
        if job.independent or self.world.boxes[name].broken.get(pod.gpu) == "ResetGPU":
            return
        assert all(rank.doing != "working" for rank in job.stalled), "a rank that waited for a working one was evicted"
        assert not self._is_forbidden(job), "a job was restarted though a member forbids it"
        statuses = [incident.get("status", {}) for incident in self.world.incidents(job)]
        (restart,) = (status["restart"] for status in statuses if status.get("phase") == "Restarting")
        assert pod.created <= datetime.fromisoformat(restart["startedAt"]), "a restart evicted a pod that it had caused"

    def _is_forbidden(self, job):
        name, pod = self.forbids or (None, None)
        return pod in job.stalled and pod in self.world.boxes[name].pods and not (pod.dies_at or pod.failed_at)

    def left_open(self):
        """The incidents that have not ended, and the queries that have not been withdrawn."""
        statuses = (incident.get("status", {}) for incident in self.world.store[INCIDENTS].values())
        queries = (health.get("spec", {}).get("queries") for health in self.world.store[HEALTHS].values())
        return [
            *(status for status in statuses if status.get("phase") in ("Open", "Restarting")),
            *filter(None, queries),
        ]

    def restarts(self, job):
        return sum("restart" in incident.get("status", {}) for incident in self.world.incidents(job))

    def a_job_is_one_thing(self):
        world = self.world
        for job in world.jobs:
            phases = [incident.get("status", {}).get("phase") for incident in world.incidents(job)]
            assert sum(phase not in ("Restarted", "Ended") for phase in phases) <= 1
            assert len(phases) <= self.stalls[job.namespace], "one stall became two incidents"
            assert self.restarts(job) <= self.hangs[job.namespace], "a job was restarted more often than it hung"
        for incident in world.store[INCIDENTS].values():
            if began := incident.get("status", {}).get("restart", {}).get("startedAt"):
                assert self.restarted_at.setdefault(incident["metadata"]["uid"], began) == began, "a second restart"
        for name in world.boxes.keys() - self.may_be_held:
            assert not world.store[NODES][name].get("spec", {}).get("unschedulable"), "a hung job cordoned a node"
        for record in world.store[REMEDIATIONS].values():
            admitted = "admittedAt" in record.get("status", {})
            assert not admitted or record["spec"]["nodeName"] in self.may_be_held, "a hung job spent repair budget"

    def run(self, minutes):
        """Runs the world in steps that are shorter than the time that an agent has to answer."""
        self.world.run(minutes, round(minutes * 3), self.a_job_is_one_thing)
