"""Sorts a job's pods by what the faults on their nodes, and their own state, say of them."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property

from gpumend.plan.job.snapshot import HardwareFault, JobSnapshot, Member, MemberNode, StuckGpu

DIED_OF_FAULT_WITHIN = timedelta(minutes=2)
"""A pod often dies of a fault just before the fault is reported."""
LOST_BEFORE_HANG_WITHIN = timedelta(minutes=15)
"""A job that lost a member longer than this before it hung had carried on without it."""
CREATED_TOGETHER = timedelta(seconds=5)
REPLACED_WITHIN = timedelta(minutes=1)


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
    # A pod that the agent has not placed could be on any GPU on which it sees no other.
    there = node.placed.get(fault.pci)
    return member.pod.path in there if there else not node.gpus_of(member)


def stuck_gpus(members: list[Member], node: MemberNode, faults: list[StuckGpu]) -> dict[str, list[StuckGpu]]:
    """The stuck GPUs of each of these members of one node, by pod UID."""
    found: defaultdict[str, list[StuckGpu]] = defaultdict(list)
    unplaced = [member for member in members if member.pod.gpus and not node.gpus_of(member)]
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


@dataclass(frozen=True)
class Membership:
    """A job's members, sorted. Each answer is worked out once."""

    view: JobSnapshot

    def gpus(self, member: Member) -> int:
        return self._gpus[member.pod.uid]

    @cached_property
    def _gpus(self) -> dict[str, int]:
        return {member.pod.uid: gpu_count(member, self.view.node_of(member)) for member in self.view.members}

    @cached_property
    def with_gpus(self) -> list[Member]:
        """The members that count. Pods without a GPU are never evicted."""
        return sorted((member for member in self.view.members if self.gpus(member)), key=lambda member: member.pod.name)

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
        deleted = sorted((each.deleted_at, each.pod.name) for each in self.view.members if each.deleted_at)
        freed = {name: at for at, name in deleted}
        return {m.pod.uid: freed[m.pod.name] for m in self.view.members if not m.deleted_at and m.pod.name in freed}

    @cached_property
    def last_restart(self) -> datetime | None:
        """When the job's last finished restart began. A fault from before that has been dealt with."""
        restarts = (each.status.restart for each in self.view.own_incidents if each.status.phase.closed)
        return max((restart.started_at for restart in restarts if restart), default=None)

    def _stuck(self, members: list[Member], *, new: bool) -> dict[str, list[StuckGpu]]:
        by_node: defaultdict[str, list[Member]] = defaultdict(list)
        for member in members:
            by_node[member.node].append(member)
        found: dict[str, list[StuckGpu]] = {}
        for here in by_node.values():
            node = self.view.node_of(here[0])
            faults = [gpu for gpu in node.stuck if (self.last_restart is None or gpu.began > self.last_restart) == new]
            found |= stuck_gpus(here, node, faults) if faults else {}
        return found

    @cached_property
    def stuck(self) -> dict[str, list[StuckGpu]]:
        """The stuck GPUs of each running member that has one, by pod UID."""
        return self._stuck(self.running, new=True)

    @cached_property
    def still_stuck_after_restart(self) -> dict[str, list[StuckGpu]]:
        """The same for faults that a restart should have ended."""
        return self._stuck(self.running, new=False) if self.last_restart else {}

    @cached_property
    def first_stuck(self) -> datetime | None:
        return min((gpu.began for gpus in self.stuck.values() for gpu in gpus), default=None)

    @cached_property
    def last_stuck(self) -> datetime | None:
        return max((gpu.began for gpus in self.stuck.values() for gpu in gpus), default=None)

    @cached_property
    def under_faults(self) -> list[tuple[Member, HardwareFault]]:
        """Each member that a hardware fault affects, with the fault. Critical faults come first."""
        nodes = ((member, self.view.node_of(member)) for member in self.with_gpus)
        found = [(member, f) for member, node in nodes for f in node.hardware if is_under(member, node, f)]
        return sorted(found, key=lambda pair: not pair[1].critical)

    @cached_property
    def _stuck_created(self) -> list[datetime]:
        return sorted(member.pod.created for member in self.running if member.pod.uid in self.stuck)

    def _left_near_the_hang(self, member: Member) -> bool:
        """Whether a member that is not running was of the attempt that hangs now, and not of an earlier one."""
        if not (self.first_stuck and self._stuck_created):
            return False
        left = left_at(member, self.view.node_of(member))
        if left is None:
            return member.present or member.pod.created >= self._stuck_created[0] - CREATED_TOGETHER
        if self.last_restart and member.pod.created <= self.last_restart:
            return False
        return left >= max(self.first_stuck - LOST_BEFORE_HANG_WITHIN, self._stuck_created[-1])

    @cached_property
    def ended(self) -> list[Member]:
        """The members that failed, completed or were deleted around the time of the hang."""
        others = (member for member in self.with_gpus if member.node and not member.running)
        return [member for member in others if self._left_near_the_hang(member)]

    @cached_property
    def replacements(self) -> list[Member]:
        """The pods that were created when the hang began or later, each for a member that is gone."""
        if not (self.last_stuck and self._stuck_created) or self._stuck_created[-1] > self.last_stuck:
            return []
        began, youngest = self.first_stuck or self.last_stuck, self._stuck_created[-1]
        # A controller replaces a pod at once, which can be a moment before the other ranks come to wait for it.
        since = min(max(began, youngest) + CREATED_TOGETHER, max(began - REPLACED_WITHIN, youngest + REPLACED_WITHIN))
        alive = (member for member in self.with_gpus if member.present and member.pod.dies_at is None)
        return [member for member in alive if member.pod.created > since]

    @cached_property
    def lost(self) -> list[Member]:
        """The members that will never arrive: failed, deleted, on a Node that is gone, or on a dead GPU."""
        dead = {member.pod.uid for member, fault in self.under_faults if fault.critical}
        gone = [member for member in self.ended if member.failed or not member.pod.finished]
        return [*gone, *(m for m in self.running if m.pod.uid in dead or not self.view.node_of(m).exists)]

    @cached_property
    def ranks(self) -> list[Member]:
        """The running members that could still take part: neither lost, nor a replacement."""
        out = {member.pod.uid for member in (*self.lost, *self.replacements)}
        return [member for member in self.running if member.pod.uid not in out]

    def stuck_count(self, member: Member) -> int:
        return min(len(self.stuck.get(member.pod.uid, ())), self.gpus(member))

    @cached_property
    def not_stuck(self) -> list[Member]:
        """The ranks with a GPU that no fault calls stuck."""
        return [member for member in self.ranks if self.stuck_count(member) < self.gpus(member)]

    @cached_property
    def half_stuck(self) -> bool:
        stuck = sum(map(self.stuck_count, self.ranks))
        return stuck > 0 and 2 * stuck >= sum(map(self.gpus, self.ranks))

    @cached_property
    def on_one_node(self) -> bool:
        return len({member.node for member in (*self.running, *self.ended, *self.replacements)}) <= 1
