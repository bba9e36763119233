"""The promise that a job is one thing, checked against a World at each eviction and at any other moment."""

from collections import Counter, defaultdict
from datetime import datetime, timedelta

from gpumend.kube.resources import HEALTHS, INCIDENTS, NODES, REMEDIATIONS

STALLS = ("hang", "evaluation", "crash", "deletion", "dead GPU")
"""What the rank that the others wait for does: sleeps, works, fails, is deleted, or loses its GPU."""
SEEN_STALLS = ("checkpoint", "deadlock", "polling", "idle")
"""Those that only an agent which sees ranks tells from a hang. In the last, every rank sleeps."""
_DOING = {"evaluation": "working", "checkpoint": "saving", "deadlock": "barrier", "polling": "polling"}
AT_WORK = ("working", "saving")
STUCK_AFTER = timedelta(minutes=8)
_LEAST_WAITS = {"barrier": timedelta(minutes=2), "sleeping": STUCK_AFTER, "polling": 3 * STUCK_AFTER}
"""How long a job is left alone in which all wait for a rank that does this."""


def _lapsed(status):
    """Whether a hardware fault's incident waited its quarter of an hour, and no agent reported a stall in that time."""
    if "verdict" in status or not (status.get("faults") and "finishedAt" in status):
        return False
    began, ended = (datetime.fromisoformat(status[key]) for key in ("startedAt", "finishedAt"))
    return ended - began >= timedelta(minutes=15)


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
        """The nodes that have had a hardware fault."""
        self.odd = {}
        """By namespace, the rank that the others wait for."""
        self.slow_starts = defaultdict(set)
        """The stalls after which new pods have waited longer than stuckAfter to join, which is told of too."""
        self.turns = Counter()
        """How often such a rank has gone on to something else, which may end one incident and begin another."""

    def stall(self, job, name, how):
        world, pod = self.world, job.ranks[name]
        self.stalls[job.namespace] += 1
        if job.independent:
            self.hangs[job.namespace] += 1
            world.set_doing(pod, "waiting")
            return
        self.hangs[job.namespace] += how not in ("evaluation", "checkpoint", "idle")
        self.odd[job.namespace] = pod
        world.wait_for(job, name, _DOING.get(how, "sleeping"))
        if how == "idle":
            for rank in job.stalled:
                world.set_doing(rank, "sleeping")
        elif how == "crash":
            pod.failed_at = world.now
        elif how == "deletion":
            world.boxes[name].pods.remove(pod)
        elif how == "dead GPU":
            self.may_be_held.add(name)
            world.fault(name, job.gpu)

    def odd_rank_turns_to(self, job, doing):
        self.world.set_doing(self.odd[job.namespace], doing)
        self.turns[job.namespace] += 1

    def is_whole(self, job):
        """Whether the attempt that stalled still has all of its pods and GPUs."""
        boxes = self.world.boxes.values()
        there = [pod for box in boxes for pod in box.pods if not (pod.dies_at or pod.failed_at)]
        healthy = all(box.broken.get(job.gpu) != "ResetGPU" for box in boxes)
        return bool(job.stalled) and healthy and all(pod in there for pod in job.stalled)

    def evicted(self, name, pod):
        (job,) = (job for job in self.world.jobs if job.namespace == pod.namespace)
        on_dead_gpu = self.world.boxes[name].broken.get(pod.gpu) == "ResetGPU"
        assert on_dead_gpu or pod.doing not in AT_WORK, "a pod that was making progress was evicted"
        if job.independent or on_dead_gpu:
            return
        assert all(rank.doing not in AT_WORK for rank in job.stalled), (
            "a rank that waited for a working one was evicted"
        )
        assert any(rank.doing != "sleeping" for rank in job.stalled), "an idle job was restarted unasked"
        if self.is_whole(job):
            odd = self.odd[job.namespace]
            assert self.world.now >= odd.changed_at + _LEAST_WAITS[odd.doing], (
                f"too early for a rank that is {odd.doing}"
            )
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
            statuses = [each.get("status", {}) for each in world.incidents(job)]
            about = [status.get("podUID") for status in statuses if status.get("phase") in ("Open", "Restarting")]
            assert len(about) == len(set(about))
            turns = self.turns[job.namespace]
            for pod in job.ranks.values():
                if pod.doing == "joining" and world.now >= pod.created + STUCK_AFTER:
                    self.slow_starts[job.namespace].add(self.stalls[job.namespace])
            slow_starts = len(self.slow_starts[job.namespace])
            # While its agents are late, a sweep is judged as a whole. Then its stuck pod is judged alone again.
            as_whole = sum(job.independent and not status.get("podUID") for status in statuses)
            cut_short = sum(job.independent and "as a whole" in status.get("message", "") for status in statuses)
            episodes = self.stalls[job.namespace] + turns + slow_starts + sum(map(_lapsed, statuses))
            episodes += as_whole + max(as_whole, cut_short)
            assert len(statuses) <= episodes, "one stall became two incidents"
            assert self.restarts(job) <= self.hangs[job.namespace] + turns, (
                "a job was restarted more often than it hung"
            )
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
