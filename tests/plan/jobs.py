"""Multi-node jobs in the model: what their ranks do, their controller, and what an agent says of them."""

from dataclasses import dataclass, field, replace
from datetime import timedelta

from gpumend.api.base import timestamp
from gpumend.kube.resources import HEALTHS, NODES
from tests.plan.machines import Pod
from tests.plan.other_controllers import OtherControllers

REPORTED_AFTER = timedelta(minutes=5)
"""How long a GPU spins before its agent calls it stuck."""
LISTED_AFTER, IDLE_AFTER = timedelta(seconds=45), timedelta(minutes=10)
"""How long a rank waits, or does nothing, before an agent that sees ranks lists its pod."""
_USES = {"working": "Working", "waiting": "Stuck"}
_RANKS = {
    "waiting": {"state": "Waiting", "spins": True, "stackDigest": "train.py:212"},
    "sleeping": {"state": "Still", "stackDigest": "data.py:88"},
    "saving": {"state": "Working"},
    "polling": {"state": "Busy"},
    "barrier": {"state": "Waiting", "waitsIn": "Collective", "call": "barrier", "stackDigest": "train.py:231"},
    "joining": {
        "state": "Waiting",
        "waitsIn": "Rendezvous",
        "call": "init_process_group",
        "stackDigest": "train.py:31",
    },
}


@dataclass
class Job:
    name: str
    namespace: str
    nodes: list
    gpu: str
    """Each of its pods has this GPU of its node."""
    independent: bool = False
    """It is a sweep: no pod waits for another."""
    numbered: bool = True
    """Its launcher tells each rank its number and the size of its world."""
    labels: dict = field(default_factory=dict)
    ranks: dict = field(default_factory=dict)
    """The latest pod on each node."""
    stalled: list = field(default_factory=list)
    """The pods of the attempt that is not making progress, if there is one."""


class Jobs(OtherControllers):
    def __init__(self, nodes):
        super().__init__(nodes)
        self.jobs = []

    def start_job(self, job):
        self.jobs.append(job)
        for name in job.nodes:
            self._start_rank(job, name, "working")
            self.report(name)
        return job

    def _start_rank(self, job, name, doing):
        pod = job.ranks[name] = Pod(
            f"{job.name}-{next(self.versions)}",
            job.gpu,
            created=self.now.replace(microsecond=0),
            owner=f"Job/{job.name}",
            labels=job.labels,
            namespace=job.namespace,
            doing=doing,
            changed_at=self.now,
            index=job.nodes.index(name),
        )
        self.boxes[name].pods.append(pod)

    def set_doing(self, pod, doing):
        if pod.doing == "working":
            pod.worked_at = self.now
        pod.doing, pod.changed_at = doing, self.now

    def wait_for(self, job, name, doing):
        """Every rank waits for the one on this node."""
        job.stalled = list(job.ranks.values())
        for node, pod in job.ranks.items():
            self.set_doing(pod, doing if node == name else "waiting")

    def resume(self, job):
        job.stalled = []
        for pod in job.ranks.values():
            pod.doing = "working"

    def move(self, name):
        super().move(name)
        for job in (job for job in self.jobs if name in job.nodes):
            self._job_controller(job, name)

    def _job_controller(self, job, name):
        """Replaces a pod that has gone or failed. The job runs again once every rank is new."""
        pod = job.ranks[name]
        gone = pod.failed_at or pod not in self.boxes[name].pods
        if gone and name in self.store[NODES] and not self.node(name).get("spec", {}).get("unschedulable"):
            self.pending.pop((job.namespace, name), None)
            self._start_rank(job, name, "working" if job.independent else "joining")
            if not job.independent and not any(rank in job.stalled for rank in job.ranks.values()):
                self.resume(job)
        elif gone:
            new = replace(
                pod, name=f"{pod.name}-pending", created=self.now, dies_at=None, failed_at=None, conditions=[]
            )
            self.pending.setdefault((job.namespace, name), new)

    # The agent.

    def agent(self, name):
        box = self.boxes[name]
        if box.agent_alive and self.jobs:
            self._find_stuck_gpus(name)
            self._list_stalls(name)
        super().agent(name)
        if box.agent_alive:
            self._answer_queries(name)

    def _find_stuck_gpus(self, name):
        box = self.boxes[name]
        for job in (job for job in self.jobs if name in job.nodes):
            pod = job.ranks[name]
            excused = self._sees_ranks(name) and any(query.get("jobWorks") for query in self._queries_about(name, pod))
            if pod.doing != "waiting" or pod not in box.pods or excused:
                self._cure(name, "RestartWorkload", [pod.gpu])
            elif pod.gpu not in box.broken and self.now >= pod.worked_at + REPORTED_AFTER:
                self.fault(name, pod.gpu, "RestartWorkload", firstSeen=timestamp(pod.worked_at))

    def _sees_ranks(self, name):
        return "Stalls" in self.boxes[name].features

    def _queries_about(self, name, pod):
        queries = self.store[HEALTHS].get(name, {}).get("spec", {}).get("queries", {}).values()
        return [query for query in queries if any(each["uid"] == pod.uid(name) for each in query.get("pods", []))]

    def _stall(self, job, name):
        pod = job.ranks[name]
        since = pod.worked_at or pod.created
        if (
            pod.doing == "working"
            or pod.failed_at
            or pod not in self.boxes[name].pods
            or self.now < since + LISTED_AFTER
        ):
            return None
        idle = pod.doing == "sleeping" and pod.worked_at is not None and self.now >= pod.changed_at + IDLE_AFTER
        if not (idle or _RANKS[pod.doing]["state"] == "Waiting" or self._queries_about(name, pod)):
            return None
        place = {"rank": 0, "worldSize": 1} if job.independent else {"rank": pod.index, "worldSize": len(job.nodes)}
        return {
            "pod": pod.path,
            "since": timestamp(since),
            **dict.fromkeys(("quietSince", "unchangedSince"), timestamp(pod.changed_at)),
            "worked": pod.worked_at is not None,
            "idle": idle,
            "standalone": job.independent and job.numbered,
            "stuckGpus": [pod.gpu] if pod.doing == "waiting" else [],
            "ranks": [{"pid": 4, "gpu": pod.gpu, **_RANKS[pod.doing], **(place if job.numbered else {})}],
        }

    def _list_stalls(self, name):
        if self._sees_ranks(name):
            stalls = {job.ranks[name].uid(name): self._stall(job, name) for job in self.jobs if name in job.nodes}
            stored = self.store[HEALTHS].get(name, {}).get("status", {}).get("stalls", {})
            self.report(name, stalls=dict.fromkeys(stored) | stalls)

    def _activity(self, name, asked):
        uid = asked["uid"]
        pod = next((pod for pod in self.boxes[name].pods if pod.uid(name) == uid and not pod.failed_at), None)
        if pod is None:
            return {"uid": uid, "processes": []}
        gpu = {"pci": pod.gpu, "use": _USES.get(pod.doing, "Idle"), "watchedSeconds": 86400}
        if worked_at := self.now if pod.doing == "working" else pod.worked_at:
            gpu["workedSecondsAgo"] = int((self.now - worked_at).total_seconds())
        answer = {"uid": uid, "gpus": [gpu], "processes": [{"pid": 4, "gpus": [pod.gpu]}]}
        place = _RANKS.get(pod.doing, {}).get("stackDigest", "train.py:228")
        stacks = [{"pid": pid, "stack": {"place": place, "frames": [place]}} for pid in asked.get("stacksOf", [])]
        return answer | ({"watched": True, "stacks": stacks} if self._sees_ranks(name) else {})

    def _answer_queries(self, name):
        """Answers each query once, and drops the answers to those that were withdrawn."""
        health = self.store[HEALTHS][name]
        queries, stored = health.get("spec", {}).get("queries", {}), health["status"].get("activity", {})
        answers = dict.fromkeys(stored.keys() - queries.keys())
        for key, query in queries.items():
            if not query["id"] and key in stored:
                answers[key] = None
            elif query["id"] and stored.get(key, {}).get("id") != query["id"]:
                nccl = {"problem": "no status port is open"} if query.get("askNccl") else None
                pods = [self._activity(name, pod) for pod in query.get("pods", [])]
                answers[key] = {"id": query["id"], "pods": pods, "nccl": nccl}
        if answers:
            self.report(name, activity=answers)
