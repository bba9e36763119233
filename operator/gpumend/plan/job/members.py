"""Sorts a job's pods by what the faults on their nodes, and their own state, say of them."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property

from gpumend.api.base import span
from gpumend.api.incident import IncidentPhase, IncidentStatus, Restart
from gpumend.api.policy import Drain
from gpumend.api.ranks import RankState, WaitKind
from gpumend.api.servers import HungServer
from gpumend.api.vocabulary import Severity
from gpumend.plan.job.snapshot import HardwareFault, JobSnapshot, Member, MemberNode, PodStall, StuckGpu

DIED_OF_FAULT_WITHIN = timedelta(minutes=2)
"""A pod often dies of a fault just before the fault is reported."""
LOST_BEFORE_HANG_WITHIN = timedelta(minutes=2)
"""A job that lost a member longer than this before it stalled had carried on without it."""
_KUBELET_DELAY = timedelta(seconds=5)


def gpu_count(member: Member, node: MemberNode) -> int:
    """The member's GPUs: those that it asked for, or those that the agent sees it on."""
    return max(member.pod.gpus, len(node.gpus_of(member)))


def left_at(member: Member, node: MemberNode) -> datetime | None:
    """When a member stopped running, or None if it runs or that is not known."""
    return member.ended_at - node.clock_skew if member.ended_at else member.deleted_at


def is_under(member: Member, node: MemberNode, fault: HardwareFault) -> bool:
    """Whether a fault affects a member, or did when the member died."""
    left = left_at(member, node)
    if not gpu_count(member, node) or (left and left < fault.began - DIED_OF_FAULT_WITHIN):
        return False
    if fault.pci is None:
        return True
    # Beside a card that is tainted, new pods start while its fault lasts.
    if claimed := member.pod.claimed.addresses(node.devices):
        return fault.pci in claimed or member.pod.path in node.placed.get(fault.pci, ())
    # A pod that the agent has not placed could be on any GPU on which it sees no other.
    there = node.placed.get(fault.pci)
    return member.pod.path in there if there else not node.gpus_of(member)


def stuck_gpus(members: list[Member], node: MemberNode, faults: list[StuckGpu]) -> dict[str, list[StuckGpu]]:
    """The stuck GPUs of each of these members of one node, by pod UID."""
    found: defaultdict[str, list[StuckGpu]] = defaultdict(list)
    unplaced = [m for m in members if node.all_stuck and m.pod.gpus and m.pod.started and not node.gpus_of(m)]
    for fault in faults:
        there = node.placed.get(fault.pci or "")
        if fault.pci is None:
            for member in members:
                found[member.pod.uid] = [fault] * gpu_count(member, node)
        elif there:
            for member in (member for member in members if member.pod.path in there):
                found[member.pod.uid].append(fault)
        elif taker := next((member for member in unplaced if len(found[member.pod.uid]) < member.pod.gpus), None):
            found[taker.pod.uid].append(fault)
    return {uid: gpus for uid, gpus in found.items() if gpus}


def is_for_dead_hardware(status: IncidentStatus) -> bool:
    """Whether an incident's suspect had a Critical fault under it."""
    dead = {fault.node for fault in status.faults if fault.severity == Severity.CRITICAL}
    return any(suspect.node in dead for suspect in status.suspects)


@dataclass(frozen=True)
class Membership:
    """A job's members, sorted. Each answer is worked out once."""

    snapshot: JobSnapshot

    def gpus(self, member: Member) -> int:
        return self._gpus[member.pod.uid]

    @cached_property
    def _gpus(self) -> dict[str, int]:
        return {member.pod.uid: gpu_count(member, self.snapshot.node_of(member)) for member in self.snapshot.members}

    @cached_property
    def with_gpus(self) -> list[Member]:
        """The members that count. Pods without a GPU are never evicted."""
        return sorted(
            (member for member in self.snapshot.members if self.gpus(member)), key=lambda member: member.pod.name
        )

    @cached_property
    def running(self) -> list[Member]:
        return [member for member in self.with_gpus if member.running]

    def was_there_at(self, member: Member, time: datetime) -> bool:
        """Whether a pod existed at this time.

        Creation times are whole seconds, and a StatefulSet can replace a pod within one. The new pod has the old name.
        """
        return member.pod.created <= time and self._name_freed_at.get(member.pod.uid, time) <= time

    @cached_property
    def _name_freed_at(self) -> dict[str, datetime]:
        """For each pod that has taken a deleted member's name: when that one was gone."""
        deleted = sorted((each.deleted_at, each.pod.name) for each in self.snapshot.members if each.deleted_at)
        freed = {name: at for at, name in deleted}
        return {m.pod.uid: freed[m.pod.name] for m in self.snapshot.members if not m.deleted_at and m.pod.name in freed}

    @cached_property
    def judged(self) -> list[Member]:
        """The running members that the verdict is about."""
        return [member for member in self._alive if member.node]

    @cached_property
    def _alive(self) -> list[Member]:
        """The members that run or will, but for those that are judged alone, and the new ones while old ones remain."""
        present = (member for member in self.with_gpus if member.present and member.pod.dies_at is None)
        alive = [member for member in present if member.pod.uid not in self.snapshot.apart]
        return [member for member in alive if self.is_being_restarted(member)] or alive

    def is_being_restarted(self, member: Member) -> bool:
        restart = self.snapshot.incident.status.restart if self.snapshot.incident else None
        return restart is not None and bool(member.node) and member.pod.created < restart.created_before

    @cached_property
    def ends(self) -> bool:
        """Whether the job is meant to end, unlike a server."""
        return all(member.ends for member in self.with_gpus)

    def has_outlived_grace(self, member: Member) -> bool:
        policy = self.snapshot.node_of(member).policy
        margin = span((policy.spec.drain if policy else Drain()).termination_margin) + _KUBELET_DELAY
        return member.present and member.pod.dies_at is not None and member.pod.dies_at + margin <= self.snapshot.now

    # What the agents report.

    @cached_property
    def last_restart(self) -> Restart | None:
        """The job's last finished restart."""
        done = (each.status for each in self.snapshot.job_incidents if each.status.phase is IncidentPhase.RESTARTED)
        return max(filter(None, (each.restart for each in done)), key=lambda each: each.started_at, default=None)

    def _is_left_over(self, member: Member, gpu: StuckGpu) -> bool:
        """Whether the GPU was stuck before the restart that brought this pod."""
        restart = self.last_restart
        return restart is not None and gpu.began <= restart.started_at and member.pod.created >= restart.created_before

    def stuck_gpus_of(self, members: list[Member]) -> list[tuple[Member, StuckGpu]]:
        by_node: defaultdict[str, list[Member]] = defaultdict(list)
        for member in members:
            by_node[member.node].append(member)
        found = []
        for here in by_node.values():
            node = self.snapshot.node_of(here[0])
            stuck = stuck_gpus(here, node, list(node.stuck)) if node.stuck else {}
            found += [(member, gpu) for member in here for gpu in stuck.get(member.pod.uid, ())]
        return found

    @cached_property
    def _stuck_gpus(self) -> list[tuple[Member, StuckGpu]]:
        return self.stuck_gpus_of(self.running)

    @cached_property
    def stuck(self) -> dict[str, list[StuckGpu]]:
        """The stuck GPUs of each judged member that has one, by pod UID."""
        found, judged = dict[str, list[StuckGpu]](), {member.pod.uid for member in self.judged}
        for member, gpu in self._stuck_gpus:
            if member.pod.uid in judged and not self._is_left_over(member, gpu):
                found.setdefault(member.pod.uid, []).append(gpu)
        return found

    @cached_property
    def still_stuck_after_restart(self) -> list[tuple[Member, StuckGpu]]:
        """The faults that a restart should have ended, each with the new pod on its GPU."""
        return [(member, gpu) for member, gpu in self._stuck_gpus if self._is_left_over(member, gpu)]

    @cached_property
    def stalls(self) -> dict[str, PodStall]:
        """What the agents list of the judged members, by pod UID."""
        listed = ((member.pod.uid, self.snapshot.node_of(member).stalls) for member in self.judged)
        return {uid: stalls[uid] for uid, stalls in listed if uid in stalls}

    def _is_stalled(self, member: Member) -> bool:
        stall, incident = self.stalls.get(member.pod.uid), self.snapshot.incident
        if self.snapshot.is_of_replicas:
            return stall is not None and stall.server is not None
        if member.pod.uid in self.stuck or (stall and stall.matters(ends=self.ends)):
            return True
        if stall is None or incident is None:
            return False
        # A job that was hung has not carried on just because its ranks have given up waiting. A server may sleep.
        status = incident.status
        return bool(status.restart or (status.hung_since and (self.server or not status.server)))

    @cached_property
    def server(self) -> HungServer | None:
        """The job's server, if it has one that hangs."""
        return next((stall.server for stall in self.stalls.values() if stall.server), None)

    @cached_property
    def stalled(self) -> list[Member]:
        """The members that wait or do nothing. One on dead hardware is its node's business."""
        return [member for member in self.judged if member.pod.uid not in self._dead and self._is_stalled(member)]

    @cached_property
    def began(self) -> datetime | None:
        """When the first of them stopped making progress."""
        uids = [member.pod.uid for member in self.stalled]
        faults = (gpu.began for uid in uids if uid not in self.stalls for gpu in self.stuck[uid])
        return min((*faults, *(self.stalls[uid].since for uid in uids if uid in self.stalls)), default=None)

    def stuck_count(self, member: Member) -> int:
        stall = self.stalls.get(member.pod.uid)
        return min(stall.stuck_gpus if stall else len(self.stuck.get(member.pod.uid, ())), self.gpus(member))

    @cached_property
    def _reported_gpus(self) -> dict[str, int]:
        """How many GPUs of each stalled member its stall or its faults speak for."""
        return {m.pod.uid: self.gpus(m) if m.pod.uid in self.stalls else self.stuck_count(m) for m in self.stalled}

    @cached_property
    def unreported(self) -> list[Member]:
        """The members with a GPU of which nothing is said unasked."""
        alive = (member for member in self.judged if member.pod.uid not in self._dead)
        return [member for member in alive if self._reported_gpus.get(member.pod.uid, 0) < self.gpus(member)]

    @cached_property
    def half_stalled(self) -> bool:
        stalled, alive = sum(self._reported_gpus.values()), (m for m in self.judged if m.pod.uid not in self._dead)
        return stalled > 0 and 2 * stalled >= sum(map(self.gpus, alive))

    # Who is gone.

    @cached_property
    def under_faults(self) -> list[tuple[Member, HardwareFault]]:
        """Each member that a hardware fault affects, with the fault. Critical faults come first."""
        nodes = ((member, self.snapshot.node_of(member)) for member in self.with_gpus)
        found = [(member, f) for member, node in nodes for f in node.hardware if is_under(member, node, f)]
        return sorted(found, key=lambda pair: not pair[1].critical)

    @cached_property
    def on_dead_gpus(self) -> set[str]:
        """The UIDs of the running members that have a Critical fault under them."""
        return {member.pod.uid for member, fault in self.under_faults if fault.critical and member.running}

    @property
    def has_dead_hardware(self) -> bool:
        """Whether a member is on dead hardware, or was when the open incident began."""
        incident = self.snapshot.incident
        return bool(self.on_dead_gpus) or (incident is not None and is_for_dead_hardware(incident.status))

    @cached_property
    def _dead(self) -> set[str]:
        return self.on_dead_gpus | {
            member.pod.uid for member in self.running if not self.snapshot.node_of(member).exists
        }

    def has_joined(self, member: Member) -> bool:
        """Whether a pod is known to have taken its part in the job: its GPUs have worked, or wait for the others."""
        stall = self.stalls.get(member.pod.uid)
        return member.pod.uid in self.stuck or bool(stall and (stall.worked or stall.stuck_gpus))

    @cached_property
    def _world_is_short(self) -> bool | None:
        """Whether the pods that have joined lack a rank of their world. None if its size is not known."""
        ranks = [
            rank for m in self.judged if self.has_joined(m) and (s := self.stalls.get(m.pod.uid)) for rank in s.ranks
        ]
        size = max((rank.world_size or 0 for rank in ranks), default=0)
        return len(ranks) < size if size else None

    @cached_property
    def ended(self) -> list[Member]:
        """The members that failed, completed or were deleted as the job stalled, and whose ranks are still missing."""
        if self.began is None or self._world_is_short is False:
            return []
        # One that left before any of the stalled pods was made belongs to an earlier attempt.
        since = max(self.began - LOST_BEFORE_HANG_WITHIN, min(member.pod.created for member in self.stalled))
        taken = {member.identity for member in self._alive if self.has_joined(member)}

        def is_missed(member: Member) -> bool:
            left = left_at(member, self.snapshot.node_of(member)) or member.pod.dies_at
            restarted = self.last_restart is not None and member.pod.created < self.last_restart.created_before
            return left is not None and left >= since and not restarted and member.identity not in taken

        others = (member for member in self.with_gpus if member.started and not member.running)
        # Of several pods that have had one rank, the first is the one that the others knew.
        first = {m.identity: m for m in sorted(filter(is_missed, others), key=lambda m: m.pod.created, reverse=True)}
        return sorted(first.values(), key=lambda member: member.pod.name)

    @cached_property
    def _successors(self) -> list[Member]:
        """The pods that take the places of members that have ended. Pods with no index are interchangeable."""
        missing = {member.identity for member in self.ended}
        found = [member for member in self._alive if member.identity in missing]
        filled = {member.identity for member in found}
        missing -= filled
        vacant = Counter(member.owner for member in self.ended if member.identity in missing and member.index is None)
        for member in self._alive:
            stall = self.stalls.get(member.pod.uid)
            is_new = not member.started or (stall is not None and stall.worked is False and not stall.stuck_gpus)
            if is_new and member.index is None and vacant[member.owner] and member.identity not in filled:
                vacant[member.owner] -= 1
                found.append(member)
        return found

    @cached_property
    def unexplained_replacements(self) -> list[Member]:
        """The pods that have never worked and wait to join a world that has, and so replace pods that left unseen."""

        def waits_to_join(member: Member) -> bool:
            stall = self.stalls.get(member.pod.uid)
            waiting = [rank for rank in stall.ranks if rank.state is RankState.WAITING] if stall else []
            at_rendezvous = bool(waiting) and all(rank.waits_in == WaitKind.RENDEZVOUS for rank in waiting)
            return at_rendezvous and stall is not None and stall.worked is False and member.pod.uid not in explained

        explained = {member.pod.uid for member in self._successors}
        has_worked = any(stall.worked for stall in self.stalls.values())
        return list(filter(waits_to_join, self.judged)) if has_worked and self._world_is_short else []

    @cached_property
    def replacements(self) -> list[Member]:
        """The pods that were made for members that are gone, and have had no part in the job yet."""
        return [*self._successors, *self.unexplained_replacements]

    @cached_property
    def gone(self) -> list[Member]:
        """The members that have ended, are on a Node that is gone, or are on a dead GPU."""
        return [*self.ended, *(member for member in self.judged if member.pod.uid in self._dead)]

    @cached_property
    def lost(self) -> list[Member]:
        """Those of them that will never arrive. One that has completed may have been meant to."""
        return [member for member in self.gone if member.failed or not member.pod.finished]

    @cached_property
    def ranks(self) -> list[Member]:
        """The running members that could still take part: neither lost, nor a replacement."""
        out = self._dead | {member.pod.uid for member in self.replacements}
        return [member for member in self.judged if member.pod.uid not in out]

    @cached_property
    def not_started(self) -> list[Member]:
        """The members that the job is still waiting to begin with."""
        replacing = {member.pod.uid for member in self.replacements}
        return [member for member in self._alive if not member.started and member.pod.uid not in replacing]
