"""The agent's own faults in this boot: when each episode began, and when it ends. No I/O."""

from collections.abc import Collection, Iterable, Sequence
from datetime import datetime, timedelta

from gpumend.api.health import Fault, FaultRef
from gpumend.api.vocabulary import AGENT_SOURCES, CheckName, Component, Remedy, Severity, Source
from gpumend.detect.findings import Finding

MAX_OWN_FAULTS = 128
"""Half of what a GpuHealth takes, which leaves room for other probes."""
STALE_AFTER = timedelta(hours=1)
INFO_LASTS = timedelta(hours=24)


class FaultTracker:
    def __init__(self, boot_id: str, stored: Iterable[Fault] = ()) -> None:
        self._boot_id = boot_id
        # A boot ends every fault but those that an idle GPU cannot show.
        own = (f for f in stored if f.source in AGENT_SOURCES and (f.boot_id == boot_id or _shows_only_under_load(f)))
        self._faults = {fault.id: fault.replace(boot_id=boot_id, check=_check_of(fault)) for fault in own}
        # A flood of one Xid costs a counter, not a new model for each line.
        self._repeats: dict[str, tuple[int, datetime]] = {}
        self._logged_at: dict[str, tuple[datetime, float]] = {}
        """When each was last logged, on the wall clock and on the monotonic one."""

    def current(self) -> list[Fault]:
        for name, (count, last_seen) in self._repeats.items():
            if fault := self._faults.get(name):
                self._faults[name] = fault.replace(count=fault.count + count, last_seen=last_seen)
        self._repeats.clear()
        return sorted(self._faults.values(), key=lambda fault: (fault.first_seen, fault.id))

    def raised_by(self, check: str) -> frozenset[str]:
        """The ids of the faults that this check's readings raised, and can end."""
        return frozenset(f.id for f in self._faults.values() if f.source == Source.PROBE and f.check == check)

    def keep_only(self, checks: Collection[str]) -> None:
        """Drops the faults of every other check, since nothing would end them."""
        self._faults = {name: fault for name, fault in self._faults.items() if fault.check in checks}

    def _add(
        self,
        finding: Finding,
        source: Source,
        check: str,
        seen: datetime,
        *,
        stale: bool = False,
        preexisting: bool = False,
    ) -> None:
        self._repeats.pop(finding.id, None)
        self._faults[finding.id] = Fault(
            id=finding.id,
            kind=finding.kind,
            severity=finding.severity,
            remedy=finding.remedy,
            pci=finding.pci,
            component=finding.component,
            device=finding.device,
            xid=finding.xid,
            sxid=finding.sxid,
            code=finding.code,
            check=finding.confirmed_by or check,
            preexisting=preexisting or None,
            may_be_shared=finding.may_be_shared or None,
            then=finding.then,
            needs_load=finding.needs_load or None,
            boot_id=self._boot_id,
            first_seen=seen.replace(microsecond=seen.microsecond // 1000 * 1000),
            message=finding.message,
            process=finding.process,
            source=source,
            stale=stale or None,
            evidence=list(finding.evidence) or None,
        )
        if len(self._faults) > MAX_OWN_FAULTS:
            # Harmless ones go first, so that a tenant's many Xids cannot push out a real fault.
            least = min(
                self._faults.values(), key=lambda f: (f.severity.rank, f.remedy.rank, -f.first_seen.timestamp())
            )
            del self._faults[least.id]

    def logged(self, finding: Finding, seen: datetime, *, check: str, stale: bool, preexisting: bool = False) -> None:
        """Records an event: a new fault, a repeat of one, or the driver's report that one is over."""
        name = finding.id
        known = self._faults.get(name)
        if finding.recovered:
            self._faults.pop(name, None)
        elif known is None or (known.stale and not stale and not known.preexisting) or _worse(finding, known):
            self._add(finding, Source.KERNEL_LOG, check, seen, stale=stale, preexisting=preexisting)
        else:
            self._repeats[name] = (self._repeats.get(name, (0, seen))[0] + 1, seen)

    def _note_log_times(self, t: float, now: datetime) -> None:
        """Notes when each fault was last logged, on the monotonic clock.

        Converts each time once, so that a later step of the wall clock ages no fault.
        """
        earlier, self._logged_at = self._logged_at, {}
        for fault in self.current():
            seen = fault.last_seen or fault.first_seen
            known = earlier.get(fault.id)
            fresh = (seen, t - max(0, (now - seen).total_seconds()))
            self._logged_at[fault.id] = known if known and known[0] == seen else fresh

    def probed(
        self,
        findings: Sequence[Finding],
        t: float,
        now: datetime,
        *,
        complete: bool,
        check: str,
        undecided: Collection[str] = (),
        preexisting: Collection[str] = (),
    ) -> None:
        """Records what one check finds now. `t` is now on the findings' clock.

        If its reading was `complete`, its other faults end, but for the `undecided`. No other check's fault does.
        """
        listed = {finding.id for finding in findings}.union(undecided)
        self._note_log_times(t, now)
        for fault in self.current():
            if fault.source == Source.PROBE:
                over = complete and fault.check == check and fault.id not in listed
            else:
                quiet_for = t - self._logged_at[fault.id][1]
                over = fault.severity is Severity.INFO and quiet_for > INFO_LASTS.total_seconds()
            if over:
                del self._faults[fault.id]
        for finding in findings:
            known = self._faults.get(finding.id)
            if known is None:
                seen = now - timedelta(seconds=0 if finding.since is None else t - finding.since)
                self._add(finding, Source.PROBE, check, seen, preexisting=finding.id in preexisting)
            elif known.source == Source.PROBE and (known.severity, known.remedy) != (finding.severity, finding.remedy):
                self._add(finding, Source.PROBE, check, known.first_seen, preexisting=finding.id in preexisting)

    def forget_gpus(self, gpus: Sequence[str]) -> None:
        """Drops the faults that a reset of these GPUs (empty: of all) clears."""
        self._faults = {
            name: f for name, f in self._faults.items() if _shows_only_under_load(f) or not cleared_by_reset(f, gpus)
        }

    def forget(self, answered: Iterable[FaultRef]) -> bool:
        """Drops the events among these, and says whether there were any. A probed condition stays while it lasts."""
        keys, before = {fault.key for fault in answered}, len(self._faults)
        self._faults = {name: f for name, f in self._faults.items() if f.key not in keys or not _is_event(f)}
        return len(self._faults) < before


def cleared_by_reset(fault: Fault | Finding, gpus: Sequence[str]) -> bool:
    """Whether a reset of these GPUs (empty: of all) reaches the part that the fault is in."""
    if fault.needs_load or fault.remedy is Remedy.WAIT_FOR_RECOVERY:
        return False
    if fault.component == Component.NVSWITCH:
        return not gpus  # nvidia-smi resets the switches only with every GPU.
    return fault.component in (None, Component.GPU) and (not gpus or fault.pci in gpus)


def _shows_only_under_load(fault: Fault) -> bool:
    return bool(fault.needs_load) or fault.check == CheckName.LOAD_TEST


def _is_event(fault: Fault) -> bool:
    """Whether it records something that happened: a line in the log, or the result of a load test."""
    return fault.source != Source.PROBE or fault.check == CheckName.LOAD_TEST


def _check_of(fault: Fault) -> str:
    """The check that raised a stored fault. 0.1.0 had two, and named neither."""
    return fault.check or (CheckName.NVML if fault.source == Source.PROBE else CheckName.KERNEL_LOG)


def _worse(finding: Finding, known: Fault) -> bool:
    if finding.severity is known.severity and finding.remedy is known.remedy:
        return False
    return (finding.severity.rank, finding.remedy.rank) > (known.severity.rank, known.remedy.rank)
