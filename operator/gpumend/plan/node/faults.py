"""Sorts a repair's faults: each is cured, is only waited for, or needs a step."""

from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from gpumend.api.base import span
from gpumend.api.health import Fault
from gpumend.api.vocabulary import NODE_SOURCES, CheckState, Mode, Phase, Source
from gpumend.plan import node_faults, queries, shared
from gpumend.plan.node.facts import RepairFacts
from gpumend.plan.snapshot import shared_within
from gpumend.plan.triage import FaultResponse


@dataclass(frozen=True)
class RecordedFaults:
    facts: RepairFacts

    # What the node shows

    @cached_property
    def _current(self) -> dict[tuple[str, datetime], Fault]:
        return {fault.key: fault for fault in queries.current_faults(self.facts.snapshot)}

    @cached_property
    def present(self) -> list[FaultResponse]:
        """The node's current faults that call for action, recorded or not."""
        return queries.responses(self.facts.snapshot)

    @cached_property
    def new(self) -> list[FaultResponse]:
        """Hardware faults that came after the recorded ones."""
        snapshot, recorded = self.facts.snapshot, {fault.key for fault in self.facts.status.faults}
        hardware = (each for each in self.present if not (each.stuck or each.withdrawn or each.mode is Mode.OBSERVE))
        unrecorded = (each for each in hardware if each.fault.key not in recorded)
        return [each for each in unrecorded if not queries.needs_recheck(each.fault, snapshot)]

    def is_current(self, fault: Fault) -> bool:
        """Whether this very episode is listed."""
        return fault.key in self._current

    @property
    def remain(self) -> bool:
        """Whether a recorded fault is still listed."""
        return any(map(self.is_current, self.facts.status.faults))

    def is_listed(self, fault: Fault) -> bool:
        """Whether some episode of a recorded fault is there, or its source cannot say that it has gone."""
        snapshot = self.facts.snapshot
        if fault.source in NODE_SOURCES:
            can_tell = snapshot.policy is not None and snapshot.policy.problem is None
            return not can_tell or any(other.id == fault.id for other in node_faults.listed(snapshot))
        # Also of an earlier boot: a probe has cleared its fault only when it has removed it.
        return snapshot.health is None or any(other.id == fault.id for other in snapshot.health.status.faults)

    def is_forgotten(self, fault: Fault) -> bool:
        """Whether a fault went with a deleted GpuHealth, which also held what its device was compared with."""
        health, listed_in = self.facts.snapshot.health, self.facts.status.health_uid
        deleted = health is not None and listed_in not in (None, health.metadata.uid)
        return deleted and fault.source == Source.PROBE and not self.is_listed(fault)

    @property
    def are_of_withdrawn_gpu(self) -> bool:
        return any(fault.source == Source.DEVICE_PLUGIN for fault in self.facts.status.faults)

    # Faults that other nodes have too

    @property
    def in_shared_incident(self) -> bool:
        """Whether the node is one of three or more that still have the same fault."""
        facts = self.facts
        return not facts.requested and bool(facts.snapshot.shared_incidents & set(facts.status.shared_incidents or ()))

    def is_shared(self, fault: Fault) -> bool:
        """Whether a fault is put down to a shared incident. A person's request overrules that."""
        facts = self.facts
        incidents = {*(facts.status.shared_incidents or ()), *facts.snapshot.shared_incidents}
        if shared.is_nvlink_error(fault) and self._is_under_repair(fault):
            return False
        return not facts.requested and shared.is_put_down_to(fault, incidents)

    def _is_under_repair(self, fault: Fault) -> bool:
        """Whether a check has failed, or the fault's GPU has had a step. One that is starting must keep its scope."""
        status = self.facts.status
        taken = status.steps[:-1] if status.phase is Phase.REPAIRING else status.steps
        return bool(status.checks_failed) or any(not step.gpus or fault.pci in step.gpus for step in taken)

    def may_be_shared_until(self, fault: Fault) -> datetime | None:
        """Until when a cordoned node waits for others to show the same fault. None if it does not, or no longer."""
        facts, status = self.facts, self.facts.status
        from_outside = shared.may_be_shared(fault) or shared.is_link_down(fault, facts.snapshot.location)
        if facts.requested or not (status.cordoned_at and from_outside):
            return None
        first = min(facts.began(episode) for episode in status.faults if episode.id == fault.id)
        until = max(first, status.started_at or first) + shared_within(facts.snapshot.policy)
        return until if until > facts.now else None

    # What the policy prescribes

    @cached_property
    def responses(self) -> list[FaultResponse]:
        """What the policy, as it is now, prescribes for the recorded faults."""
        recorded = (self._current.get(fault.key, fault) for fault in self.facts.status.faults)
        found = [response for fault in recorded if (response := queries.response_to(fault, self.facts.snapshot))]
        acted_on = [response for response in found if response.mode is not Mode.OBSERVE]
        return acted_on if acted_on or self.facts.requested else found

    def _waited_in_vain(self, response: FaultResponse) -> bool:
        """Whether a fault has a next remedy, and is known to have outlasted the wait for its recovery."""
        facts, fault, since = self.facts, response.fault, self.facts.status.cordoned_at
        if since is None or not response.after_wait.ladder:
            return False
        checks = (facts.snapshot.health.status.checks or ()) if facts.snapshot.health else ()
        if any(check.name == fault.check and check.state is not CheckState.OK for check in checks):
            return False
        overdue = facts.now >= max(since, facts.began(fault)) + span(facts.policy.timers.recovery)
        return overdue and self.is_current(fault)

    def _is_awaited(self, response: FaultResponse) -> bool:
        fault = response.fault
        if self.is_shared(fault) or (self.may_be_shared_until(fault) and self.is_listed(fault)):
            return True
        return response.waits_first and not self._waited_in_vain(response)

    @cached_property
    def _cured(self) -> set[tuple[str, datetime]]:
        recovery = self.facts.status.recovery
        return {fault.key for fault in (recovery and recovery.cured) or ()}

    @cached_property
    def awaited(self) -> list[FaultResponse]:
        """The faults for which there is nothing to do but wait. They hold the node after the others are cured."""
        return [each for each in self.responses if each.fault.key not in self._cured and self._is_awaited(each)]

    @cached_property
    def awaited_with_drain(self) -> list[FaultResponse]:
        """The awaited faults that pods must leave for."""

        def evicts(fault: Fault) -> bool:
            only_cordons = node_faults.only_cordons(fault, self.facts.policy)
            spared = only_cordons or self.is_shared(fault) or self.may_be_shared_until(fault)
            return not spared and self.is_listed(fault)

        return [response for response in self.awaited if evicts(response.fault)]

    @cached_property
    def for_step(self) -> list[Fault]:
        """The recorded faults that are neither awaited nor cured."""
        aside = self._cured | {response.fault.key for response in self.awaited}
        return [fault for fault in self.facts.status.faults if fault.key not in aside]

    @cached_property
    def needing_step(self) -> list[FaultResponse]:
        """What the policy prescribes for the faults that are neither awaited nor cured."""
        keys = {fault.key for fault in self.for_step}
        return [response.after_wait for response in self.responses if response.fault.key in keys]
