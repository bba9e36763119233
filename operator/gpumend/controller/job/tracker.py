"""Keeps track of the jobs that have a fault under them or a stalled pod, and of which stuck faults are theirs.

Nothing is watched for a healthy job. A job is found from the pods on a node that has a fault or a stall.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from gpumend.api.base import Json
from gpumend.api.pods import PodFacts
from gpumend.api.vocabulary import Kind
from gpumend.controller.cache.fleet import Fleet
from gpumend.controller.failures import Failure
from gpumend.controller.job.incidents import Incidents
from gpumend.controller.job.pods import JobPods
from gpumend.kube.client import Api
from gpumend.kube.dra import with_claimed_gpus
from gpumend.kube.owners import Owners
from gpumend.kube.resources import HEALTHS, PODS
from gpumend.plan.gpu_users import GpuUsers, is_network_test
from gpumend.plan.job.grouping import JobRef, job_of, replicas_of
from gpumend.plan.job.leftovers import FAULT_CLEARS_WITHIN, EmptyGpu, follows_restart, may_be_leftover
from gpumend.plan.job.members import is_under, stuck_gpus
from gpumend.plan.job.snapshot import Member, MemberNode, QueryRound, StuckGpu, summarize_node
from gpumend.plan.snapshot import NodeSnapshot, Refusal

SUMMARY_LASTS = timedelta(seconds=30)
"""A node's summary is made again after this long even if nothing has changed, since a rule can depend on time."""


@dataclass
class TrackedJob:
    job: JobRef
    pods: JobPods
    nodes: dict[str, tuple[datetime, MemberNode]] = field(default_factory=dict)
    """The summary of each member's node, and when it was made."""
    rounds: Mapping[str, QueryRound] = field(default_factory=dict)
    refusals: dict[str, Refusal] = field(default_factory=dict)
    left_to_nodes: frozenset[tuple[str, str]] = frozenset()
    judged: bool = False
    stuck: frozenset[tuple[str, str]] = frozenset()
    """Its stuck faults and its stalled pods, each with its node."""
    stuck_changed_at: datetime | None = None
    unsettled_since: datetime | None = None
    failure: Failure | None = None


@dataclass
class _Look:
    """What was found on one node."""

    at: tuple[object, ...]
    """The faults, and the pods on the stuck GPUs, that it was found for."""
    pods: frozenset[str]
    """All the pods that were on the node's GPUs."""
    stuck: frozenset[str]
    """The ids of the stuck faults."""
    users: GpuUsers
    was_placed: bool
    """A pod was placed at this look or an earlier one, so a stuck GPU that has none now may be what it left behind."""
    jobs: dict[str, str] = field(default_factory=dict)
    """By the id of a stuck fault or the UID of a stalled pod, the key of its job."""
    empty: dict[str, EmptyGpu] = field(default_factory=dict)
    """By the id of a stuck fault, its GPU if there is no pod on it."""


def _with_placement(node: MemberNode, look: _Look | None) -> MemberNode:
    return node.with_users(look.users, may_deduce=not look.was_placed) if look else node


def _empty_gpu(gpu: StuckGpu, earlier: _Look | None, now: datetime) -> EmptyGpu:
    """A stuck GPU that has no pod now, with what the earlier look knew of it."""
    known = earlier.empty.get(gpu.id) if earlier else None
    if known and known.stuck_since == gpu.began:
        return known
    had_member = known.had_member if known else earlier is not None and gpu.id in earlier.jobs
    return EmptyGpu(stuck_since=gpu.began, empty_since=now, had_member=had_member)


class JobTracker:
    def __init__(self, api: Api, fleet: Fleet, incidents: Incidents, changed: Callable[[str], None]) -> None:
        self._api, self._fleet, self._incidents, self._changed = api, fleet, incidents, changed
        self.jobs: dict[str, TrackedJob] = {}
        self._jobs_on: defaultdict[str, set[str]] = defaultdict(set)
        self._looks: dict[str, _Look] = {}
        self._stray_since: dict[str, datetime] = {}

    # Jobs

    def track(self, job: JobRef) -> TrackedJob:
        if job.key not in self.jobs:
            self.jobs[job.key] = TrackedJob(job, JobPods(self._api, job, lambda: self._changed(job.key)))
            self.jobs[job.key].pods.follow()
        self._changed(job.key)
        return self.jobs[job.key]

    def drop(self, key: str) -> None:
        """Stops following a job. A stuck fault that was its is looked at afresh."""
        tracked = self.jobs.pop(key)
        tracked.pods.stop()
        for node in tracked.nodes:
            self._jobs_on[node].discard(key)
            if not self._jobs_on[node]:
                del self._jobs_on[node]
        for node, look in self._looks.items():
            if key in look.jobs.values():
                look.at = ()
                self._fleet.touch(node)

    def has_stuck_faults(self, tracked: TrackedJob) -> bool:
        """Whether one of the job's pods, also one that is leaving, is stalled or on a stuck GPU."""
        present = {member.node for member in tracked.pods.members.values() if member.present}
        return any(node in self._looks and tracked.job.key in self._looks[node].jobs.values() for node in present)

    def drop_all(self) -> None:
        for key in list(self.jobs):
            self.drop(key)
        self._looks.clear()

    def stale_summaries(self, tracked: TrackedJob) -> list[str]:
        """The nodes whose summaries have to be made again."""
        now, nodes = self._api.now(), {member.node for member in tracked.pods.members.values() if member.node}
        return [
            name for name in nodes if name not in tracked.nodes or abs(now - tracked.nodes[name][0]) > SUMMARY_LASTS
        ]

    def summarize(self, tracked: TrackedJob, name: str) -> None:
        now = self._api.now()
        tracked.nodes[name] = (
            now,
            _with_placement(summarize_node(self._fleet.snapshot(name, now)), self._looks.get(name)),
        )
        self._jobs_on[name].add(tracked.job.key)

    def node_changed(self, name: str) -> None:
        for key in self._jobs_on.get(name, ()):
            tracked = self.jobs[key]
            made_at, summary = tracked.nodes[name]
            tracked.nodes[name] = made_at - 2 * SUMMARY_LASTS, summary
            self._changed(key)

    # Nodes

    def job_faults(self, snapshot: NodeSnapshot) -> frozenset[str]:
        """The ids of the node's stuck faults that the node planner must leave alone."""
        faults = snapshot.health.status.faults if snapshot.health else []
        stuck = [fault for fault in faults if fault.kind == Kind.STUCK_UTILIZATION]
        if not stuck:
            return frozenset()
        look = self._looks.get(snapshot.name)
        return frozenset(fault.id for fault in stuck if look is None or self._is_a_jobs(snapshot, look, fault.id))

    def has_judged(self, snapshot: NodeSnapshot) -> bool:
        """Whether the node's pods, and the jobs among them, have been looked at since this replica took over."""
        look = self._looks.get(snapshot.name)
        jobs = (self.jobs.get(key) for key in (look.jobs.values() if look else ()))
        return look is not None and all(job and job.judged for job in jobs)

    def _is_a_jobs(self, snapshot: NodeSnapshot, look: _Look, fault: str) -> bool:
        if fault not in look.stuck:
            return True  # Until it has been looked at.
        if key := look.jobs.get(fault):
            return key not in self.jobs or (snapshot.name, fault) not in self.jobs[key].left_to_nodes
        if fault not in look.empty:
            return False
        incidents = (incident.status for incident in self._incidents.all())
        return may_be_leftover(look.empty[fault], incidents, snapshot.now, agent_answers=snapshot.agent_answers)

    def needs_another_look(self, snapshot: NodeSnapshot) -> bool:
        """Whether something on the node changes with time alone."""
        look = self._looks.get(snapshot.name)
        return snapshot.name in self._stray_since or bool(snapshot.job_faults and look and look.empty)

    async def look_at(self, snapshot: NodeSnapshot) -> None:
        """Finds the jobs that the node's faults lie under. It makes no call unless the faults or the pods are new."""
        status = snapshot.health.status if snapshot.health else None
        await self._remove_stray_queries(
            snapshot.name, list(snapshot.health.spec.queries or ()) if snapshot.health else []
        )
        node = summarize_node(snapshot) if status and (status.faults or status.stalls) else None
        stalls = {uid: stall for uid, stall in node.stalls.items() if stall.matters()} if node else {}
        if node is None or not (node.stuck or node.hardware or stalls):
            self._looks.pop(snapshot.name, None)
            return
        earlier = self._looks.get(snapshot.name)
        placement = tuple(node.placed.get(gpu.pci or "") for gpu in node.stuck)
        at = (*((gpu.id, gpu.began) for gpu in node.stuck), *(fault.record for fault in node.hardware), placement)
        at += tuple((uid, stall.matters(ends=False), stall.server is not None) for uid, stall in stalls.items())
        pods = frozenset(path for paths in node.placed.values() for path in paths)
        if earlier and earlier.at == at and pods <= earlier.pods:
            return
        members = self._tracked_members(node, [stall.path for stall in stalls.values()]) or await self._read_members(
            node
        )
        present = [member.pod for member, _ in members if member.present]
        users = GpuUsers.of(present, status.gpus if status else [], node.devices)
        members = [(member, job) for member, job in members if member.pod.path not in users.others]
        was_placed = bool(users.placed or (earlier and earlier.was_placed))
        look = _Look(at, pods, frozenset(gpu.id for gpu in node.stuck), users, was_placed)
        reported, node = node, _with_placement(node, look)
        stuck = stuck_gpus([member for member, _ in members if member.present], node, list(node.stuck))
        members = [(m, await self._if_server(m, node, stuck) if m.replica else job) for m, job in members]
        for member, job in members:
            faults = {gpu.id for gpu in stuck.get(member.pod.uid, ())}
            stall = stalls.get(member.pod.uid)
            faults |= {member.pod.uid} if stall and stall.matters(ends=member.ends) else set()
            look.jobs |= dict.fromkeys(faults, job.key) if job else {}
        in_use = {gpu.id for gpus in stuck.values() for gpu in gpus}
        look.empty = {gpu.id: _empty_gpu(gpu, earlier, snapshot.now) for gpu in node.stuck if gpu.id not in in_use}
        for member, job in members:
            if job and (job.key in look.jobs.values() or any(is_under(member, node, f) for f in node.hardware)):
                # The pod may be gone before the job's own listing is in.
                self.track(job).pods.members.setdefault(member.pod.uid, member)
        self._looks[snapshot.name] = look
        if node != reported or (earlier and node != _with_placement(reported, earlier)):
            self.node_changed(snapshot.name)

    async def _if_server(self, replica: Member, node: MemberNode, stuck: dict[str, list[StuckGpu]]) -> JobRef | None:
        """The pod's replicas, if its server hangs or has just been restarted. Otherwise it is its node's business."""
        stall, incidents = node.stalls.get(replica.pod.uid), (each.status for each in self._incidents.all())
        if not ((stall and stall.server) or follows_restart(replica, stuck.get(replica.pod.uid, ()), incidents)):
            return None
        tracked = self.jobs.get(replicas_of(replica.pod).key)
        return tracked.job if tracked else await Owners(self._api).replicas_of(replica.pod)

    def _tracked_members(self, node: MemberNode, stalled: list[str]) -> list[tuple[Member, JobRef | None]]:
        """The node's stalled pods and those on its stuck GPUs, if all are known. That spares a large job many calls."""
        wanted = [node.placed.get(gpu.pci or "") for gpu in node.stuck]
        if node.hardware or not all(wanted):
            return []
        paths = {path for each in wanted for path in each or ()}.union(stalled)
        found: list[tuple[Member, JobRef | None]] = [
            (member, self.jobs[key].job)
            for key in self._jobs_on.get(node.name, ())
            for member in self.jobs[key].pods.members.values()
            if member.node == node.name and member.present
        ]
        return found if paths <= {member.pod.path for member, _ in found} else []

    async def _read_members(self, node: MemberNode) -> list[tuple[Member, JobRef | None]]:
        """The node's pods that may be on a GPU, each with its job."""
        owners, found = Owners(self._api), list[tuple[Member, JobRef | None]]()
        async for page in self._api.pages(
            PODS, fieldSelector=self._fleet.failed_pods.selector(node.name), resourceVersion="0"
        ):
            for pod in page["items"]:
                facts = await with_claimed_gpus(self._api, PodFacts.of(pod))
                if facts.gpus or any(facts.path in paths for paths in node.placed.values()):
                    lineage = await owners.lineage(pod)
                    job = None if is_network_test(facts, self._fleet.namespace) else job_of(lineage)
                    found.append((replace(Member.of(pod, lineage), pod=facts), job))
        return found

    async def _remove_stray_queries(self, name: str, keys: list[str]) -> None:
        """Removes the questions of jobs that are no longer followed, as after a restart of the operator."""
        stray: Json = {key: None for key in keys if key.partition(".")[0] not in self.jobs}
        if not stray:
            self._stray_since.pop(name, None)
        # The job may be about to be found again, through another of its nodes.
        elif self._api.now() >= self._stray_since.setdefault(name, self._api.now()) + FAULT_CLEARS_WITHIN:
            del self._stray_since[name]
            patch = {"spec": {"queries": stray}}
            self._fleet.put(HEALTHS, name, await self._api.patch(HEALTHS, name, patch))
