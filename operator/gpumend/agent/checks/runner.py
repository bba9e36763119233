"""Runs one row of the table: gives each reading to its rule, and turns the outcome into faults and a status."""

import asyncio
import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

from gpumend.agent.checks.table import Check, Clearing, Feed, Verification
from gpumend.agent.faults import STALE_AFTER, FaultTracker
from gpumend.agent.intervals import Intervals
from gpumend.api.health import CheckStatus, HealthStatus
from gpumend.api.vocabulary import CheckState, Severity, format_duration
from gpumend.detect.findings import Finding, printable
from gpumend.detect.rule import Context, Inventory, RuleOutcome
from gpumend.node.host import Host

log = logging.getLogger(__name__)


class CheckRunner:
    def __init__(
        self,
        check: Check,
        host: Host,
        intervals: Intervals,
        stored: HealthStatus,
        faults: FaultTracker,
        clock: Callable[[], datetime],
        *,
        off: bool,
        same_boot: bool,
        in_service: bool,
        lost: bool,
    ) -> None:
        """Makes the check's reader and rule, and takes up its stored status.

        `in_service`: the node was in use before this agent started. `lost`: an earlier agent's status is gone.
        """
        self.check, self.off = check, off
        self.is_polled = not isinstance(check.reader, Feed)
        """It has a reader of its own."""
        self._read = None if isinstance(check.reader, Feed) else check.reader(host)
        self.rule = check.rule(intervals, stored)
        self._intervals, self._faults, self._clock, self._lost = intervals, faults, clock, lost
        earlier = next((status for status in stored.checks or () if status.name == check.name), None)
        self.status = _first_status(check.name, earlier, off=off, same_boot=same_boot)
        self._is_first_run = in_service and not self.status.has_run
        self._first_reading_at: float | None = None
        self._last_reading_at = -math.inf
        self._grace_began = 0.0
        self.driver_work: str | None = None
        """What another controller is doing to a driver that this check needs."""
        self._reading = asyncio.Lock()
        self.has_tried = asyncio.Event()
        """Set once it has had a reading, or has failed to get one."""
        self.findings: Sequence[Finding] = ()
        """Those of its latest reading."""
        self.undecided: str | None = "it has not run yet"
        """Why its latest outcome could not confirm a cure. None if it could."""

    @property
    def interval(self) -> float:
        return self.check.every * self._intervals.probe

    def is_due(self, t: float) -> bool:
        waited = t - self._last_reading_at >= self.interval
        return self.check.every == 1 or waited or self.status.state is CheckState.UNKNOWN

    def add_to(self, inventory: Inventory) -> Inventory:
        if self.off and self.is_polled:  # What its rule knows would never be read again.
            return inventory
        return self.rule.add_to(inventory, current=self.status.state is not CheckState.UNKNOWN)

    def accept(self, *, replaced: bool) -> None:
        self.rule.accept(replaced=replaced)
        if replaced:
            self.status = self.status.replace(has_run=None)

    def cannot_run(self, why: str) -> None:
        """Makes the check Unknown. Its faults stay as they are."""
        self.undecided = why
        self._set_state(CheckState.UNKNOWN, why)

    async def poll(self, context: Callable[[], Context]) -> None:
        """Takes one reading with the check's own reader, and judges it."""
        if self._read is None:
            self.undecided = None
            self._set_state(CheckState.NOT_APPLICABLE, "this host cannot be asked")
            return
        async with self._reading:
            try:
                async with asyncio.timeout(self.check.deadline):
                    reading = await self._read(self.rule, context().inventory)
            except Exception as error:
                self.cannot_run(str(error) or f"it did not answer within {format_duration(self.check.deadline)}")
            else:
                self.judge(reading, context())

    def judge(self, reading: Any, context: Context) -> RuleOutcome:
        """Gives the rule one reading, and records the outcome. A check that is off raises nothing."""
        t, raised = context.t, self._faults.raised_by(self.check.name)
        if self.driver_work:
            self._grace_began = t
        in_grace = t < self._grace_began + self.check.boot_grace(self._intervals)
        starting = context.starting or in_grace or bool(self.driver_work)
        if raised or starting:
            context = replace(context, raised=raised, starting=starting)
        self._last_reading_at = t
        self.has_tried.set()
        try:
            outcome = self.rule.judge(reading, context)
        except Exception as error:
            outcome = RuleOutcome(problem=f"its rule failed with {type(error).__name__}", complete=False)
            if outcome.problem != self.status.message:
                log.exception("the %s check failed", self.check.name)
        if self.off:
            return outcome
        if starting and self.check.verification is not Verification.NONE:
            outcome = _withheld(outcome, context, self.driver_work)
        if self._first_reading_at is None and outcome.complete and not outcome.not_applicable:
            self._first_reading_at = t
        self.findings = outcome.findings
        if self.check.clearing is Clearing.BY_REPAIR:
            self._record_events(outcome, t)
        else:
            self._record_conditions(outcome, t)
        self._note_outcome(outcome, context)
        return outcome

    def _is_preexisting(self, finding: Finding) -> bool:
        if not self._is_first_run or self._first_reading_at is None or finding.since is None:
            return False
        until = self._first_reading_at + self.check.preexisting_within(self._intervals)
        return finding.since <= until and self.check.may_preexist(finding)

    def _record_events(self, outcome: RuleOutcome, t: float) -> None:
        now = self._clock()
        for finding in outcome.findings:
            seen = now if finding.since is None else now - timedelta(seconds=t - finding.since)
            preexisting = self._is_preexisting(finding)
            stale = finding.since is not None and (self._lost or now - seen > STALE_AFTER)
            self._faults.logged(finding, seen, stale=stale, check=self.check.name, preexisting=preexisting)

    def _record_conditions(self, outcome: RuleOutcome, t: float) -> None:
        present = {finding.id for finding in outcome.findings} | outcome.undecided
        preexisting = {name for name in self.status.preexisting or () if name in present or not outcome.complete}
        preexisting |= {finding.id for finding in outcome.findings if self._is_preexisting(finding)}
        self._faults.probed(
            outcome.findings,
            t,
            self._clock(),
            complete=outcome.complete,
            check=self.check.name,
            undecided=outcome.undecided,
            preexisting=preexisting,
        )
        if preexisting != set(self.status.preexisting or ()):
            self.status = self.status.replace(preexisting=sorted(preexisting) or None)

    def _note_outcome(self, outcome: RuleOutcome, context: Context) -> None:
        suspected = sorted(outcome.undecided - context.raised)
        if outcome.problem or not outcome.complete:
            self.undecided = outcome.problem or "not every device gave a reading"
        else:
            self.undecided = f"{suspected[0]} is suspected" if suspected else None
        if outcome.not_applicable:
            self._set_state(CheckState.NOT_APPLICABLE, outcome.not_applicable)
            return
        self._set_state(CheckState.UNKNOWN if outcome.problem else CheckState.OK, outcome.problem)
        # While something is suspected, a new run of the agent must still take it for preexisting.
        if not self.status.has_run and self.undecided is None:
            self.status = self.status.replace(has_run=True)

    def _set_state(self, state: CheckState, message: str | None) -> None:
        self.has_tried.set()
        message = message and printable(message)
        if not self.off and (state, message) != (self.status.state, self.status.message):
            self.status = self.status.replace(state=state, message=message)


def _first_status(name: str, earlier: CheckStatus | None, *, off: bool, same_boot: bool) -> CheckStatus:
    if off:
        return CheckStatus(name=name, state=CheckState.OFF, message="it is switched off")
    if earlier and same_boot and earlier.state is not CheckState.OFF:
        return earlier
    return (earlier or CheckStatus(name=name)).replace(state=CheckState.UNKNOWN, message="starting")


def _withheld(outcome: RuleOutcome, context: Context, why: str | None) -> RuleOutcome:
    """The outcome during a grace: what would be a new fault makes the check Unknown instead."""
    new = {f.id for f in outcome.findings if f.severity is not Severity.INFO and f.id not in context.raised}
    undecided = outcome.undecided | new
    if not undecided - context.raised:
        return outcome
    findings = [finding for finding in outcome.findings if finding.id not in new]
    problem = why or outcome.problem or "still starting"
    return replace(outcome, findings=findings, undecided=undecided, problem=problem)
