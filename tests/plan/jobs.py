"""Multi-node jobs in the model: what their ranks do, their controller, and what an agent says of them."""

from dataclasses import dataclass, field
from datetime import timedelta

from gpumend.api.base import timestamp
from gpumend.kube.resources import HEALTHS, NODES
from tests.plan.machines import Pod
from tests.plan.other_controllers import OtherControllers

REPORTED_AFTER = timedelta(minutes=5)
"""How long a GPU spins before its agent calls it stuck."""
_USES = {"working": "Working", "waiting": "Stuck", "sleeping": "Idle"}


@dataclass
class Job:
    name: str
    namespace: str
    nodes: list
    gpu: str
    """Each of its pods has this GPU of its node."""
    independent: bool = False
    """It is a sweep: no pod waits for another."""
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
        )
        self.boxes[name].pods.append(pod)

    def set_doing(self, pod, doing):
        if pod.doing == "working":
            pod.worked_at = self.now
        pod.doing = doing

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
            self._start_rank(job, name, "working" if job.independent else "sleeping")
            if not job.independent and not any(rank in job.stalled for rank in job.ranks.values()):
                self.resume(job)

    # The agent.

    def agent(self, name):
        box = self.boxes[name]
        if box.agent_alive and self.jobs:
            self._find_stuck_gpus(name)
        super().agent(name)
        if box.agent_alive:
            self._answer_queries(name)

    def _find_stuck_gpus(self, name):
        box = self.boxes[name]
        for job in (job for job in self.jobs if name in job.nodes):
            pod = job.ranks[name]
            if pod.doing != "waiting" or pod not in box.pods:
                self._cure(name, "RestartWorkload", [pod.gpu])
            elif pod.gpu not in box.broken and self.now >= pod.worked_at + REPORTED_AFTER:
                self.fault(name, pod.gpu, "RestartWorkload", firstSeen=timestamp(pod.worked_at))

    def _activity(self, name, uid):
        pod = next((pod for pod in self.boxes[name].pods if pod.uid(name) == uid and not pod.failed_at), None)
        if pod is None:
            return {"uid": uid, "processes": []}
        gpu = {"pci": pod.gpu, "use": _USES[pod.doing], "watchedSeconds": 86400}
        if worked_at := self.now if pod.doing == "working" else pod.worked_at:
            gpu["workedSecondsAgo"] = int((self.now - worked_at).total_seconds())
        return {"uid": uid, "gpus": [gpu], "processes": [{"pid": 4, "gpus": [pod.gpu]}]}

    def _answer_queries(self, name):
        """Answers each query once, and drops the answers to those that were withdrawn."""
        health = self.store[HEALTHS][name]
        queries, stored = health.get("spec", {}).get("queries", {}), health["status"].get("activity", {})
        answers = dict.fromkeys(stored.keys() - queries.keys())
        for key, query in queries.items():
            if stored.get(key, {}).get("id") != query["id"]:
                nccl = {"problem": "no status port is open"} if query.get("askNccl") else None
                pods = [self._activity(name, pod["uid"]) for pod in query.get("pods", [])]
                answers[key] = {"id": query["id"], "pods": pods, "nccl": nccl}
        if answers:
            self.report(name, activity=answers)
