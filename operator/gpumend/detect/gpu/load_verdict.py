"""Turns the runs of a load test into a verdict on each GPU. Nothing that happened only once condemns a card.

One mismatch that the repeat does not show is neither a pass nor a fault. The test is Inconclusive, and an Info finding
stays with the card, so that a mismatch in any later test confirms it.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime

from gpumend.api.health import Gpu
from gpumend.api.load import LoadOutcome, LoadTestResult, Speeds
from gpumend.api.vocabulary import Code, Kind, Remedy, Severity
from gpumend.detect.findings import Finding, printable
from gpumend.detect.gpu.load_run import LoadRun, ResultMismatch, RunEnd
from gpumend.detect.gpu.load_speeds import Round, same_power_limit

UNCONFIRMED = "unconfirmed-wrong-result"
"""The code of the Info finding for a mismatch that was seen once."""
_GRADES = {
    Code.WRONG_RESULT: (Kind.OTHER, Severity.CRITICAL, Remedy.QUARANTINE),
    Code.SLOW_UNDER_LOAD: (Kind.SLOWDOWN, Severity.DEGRADED, Remedy.QUARANTINE),
    UNCONFIRMED: (Kind.OTHER, Severity.INFO, Remedy.NONE),
}
CODES = frozenset(_GRADES)


@dataclass(frozen=True)
class LoadVerdict:
    pci: str
    result: LoadTestResult
    runs: tuple[LoadRun, ...]
    findings: tuple[Finding, ...] = ()

    @property
    def unsupported(self) -> bool:
        return self.runs[0].end is RunEnd.UNSUPPORTED


def finding(code: str, pci: str, message: str) -> Finding:
    """The load test's finding with this code."""
    return Finding(*_GRADES[code], printable(message), pci, code=code, needs_load=code == Code.SLOW_UNDER_LOAD)


LOAD_FAULTS = tuple(finding(code, "", "") for code in _GRADES)


def to_repeat(first: Round) -> list[str]:
    """The GPUs of the second round. Empty if the first left no doubt.

    Those that did well run again too, since they heat the node and are what the others are compared with.
    """
    tested = [gpu for gpu in first.gpus if gpu.pci in first.runs]
    if not any(first.runs[gpu.pci].mismatches or first.why_slow(gpu) for gpu in tested):
        return []
    return [pci for pci, run in first.runs.items() if run.end is RunEnd.COMPLETED or run.mismatches]


def judge(rounds: Sequence[Round], now: datetime, wrong_before: Collection[str] = ()) -> list[LoadVerdict]:
    """A verdict on each GPU of the first round. `wrong_before` are those with a mismatch in an earlier test."""
    tested = (gpu for gpu in rounds[0].gpus if gpu.pci in rounds[0].runs)
    return [
        _verdict(gpu, [each for each in rounds if gpu.pci in each.runs], now, gpu.pci in wrong_before) for gpu in tested
    ]


def _verdict(gpu: Gpu, rounds: Sequence[Round], now: datetime, wrong_before: bool) -> LoadVerdict:
    runs = tuple(each.runs[gpu.pci] for each in rounds)
    completed = [each for each in rounds if each.runs[gpu.pci].end is RunEnd.COMPLETED]
    outcome, message = _outcome(runs, [each.why_slow(gpu) for each in completed], wrong_before)
    if outcome is LoadOutcome.PASSED and not completed[-1].can_compare(gpu):
        message += "; there was nothing to compare its speeds with"
    message = printable(message)
    findings = []
    if outcome is LoadOutcome.WRONG_RESULT:
        findings.append(finding(Code.WRONG_RESULT, gpu.pci, f"The GPU {message}"))
    elif mismatch := _first_mismatch(runs):
        findings.append(finding(UNCONFIRMED, gpu.pci, f"The GPU {_once(mismatch)}"))
    if outcome is LoadOutcome.SLOW:
        findings.append(finding(Code.SLOW_UNDER_LOAD, gpu.pci, f"The GPU {message}"))
    result = LoadTestResult(
        outcome=outcome,
        time=now,
        message=message,
        seconds=round(sum(run.seconds for run in runs), 1) or None,
        formats=list(runs[0].formats) or None,
        skipped=list(runs[0].skipped) or None,
    )
    return LoadVerdict(gpu.pci, _with_figures(result, gpu, completed[-1] if completed else None), runs, tuple(findings))


def _outcome(runs: Sequence[LoadRun], slow: Sequence[str | None], wrong_before: bool) -> tuple[LoadOutcome, str]:
    """The outcome, and words that follow the GPU's name. `slow` has an entry for each run that was completed."""
    mismatch = _first_mismatch(runs)
    if mismatch and sum(bool(run.mismatches) for run in runs) > 1:
        return LoadOutcome.WRONG_RESULT, f"gave wrong results in two runs: {_located(mismatch)}"
    if mismatch and wrong_before:
        return LoadOutcome.WRONG_RESULT, f"gave a wrong result, as in an earlier test: {_located(mismatch)}"
    if broke := next((run for run in runs if run.end is RunEnd.BROKE), None):
        return LoadOutcome.FAILED, f"broke down under load: {broke.message}"
    if len(slow) > 1 and all(slow):
        return LoadOutcome.SLOW, f"was slow in two runs: {slow[-1]}"
    if mismatch:
        return LoadOutcome.INCONCLUSIVE, _once(mismatch)
    if not slow:
        return LoadOutcome.INCONCLUSIVE, f"was not tested: {runs[0].message}"
    if slow[-1]:
        return LoadOutcome.INCONCLUSIVE, f"was slow in its last run, which no other run confirmed: {slow[-1]}"
    if slow[0]:
        return LoadOutcome.PASSED, f"passed when the test was repeated; at first, {slow[0]}"
    return LoadOutcome.PASSED, "gave exact results"


def _with_figures(result: LoadTestResult, gpu: Gpu, last: Round | None) -> LoadTestResult:
    """Adds the speeds of the `last` round that the GPU completed, and what is kept from its earlier tests."""
    if earlier := gpu.load_test:
        result = result.replace(
            passed_at=earlier.passed_at, best_speeds=earlier.best_speeds, power_limit_watts=earlier.power_limit_watts
        )
    if last is None:
        return result
    run = last.runs[gpu.pci]
    best = result.best_speeds if same_power_limit(result.power_limit_watts, run.power_limit_watts) else None
    speeds = None if run.speeds == Speeds() else run.speeds
    result = result.replace(speeds=speeds, best_speeds=best, power_limit_watts=run.power_limit_watts)
    if result.outcome != LoadOutcome.PASSED:
        return result
    return result.replace(passed_at=result.time, best_speeds=last.best_after(run, best))


def _first_mismatch(runs: Sequence[LoadRun]) -> ResultMismatch | None:
    return next((mismatch for run in runs for mismatch in run.mismatches), None)


def _once(mismatch: ResultMismatch) -> str:
    return f"gave a wrong result in one run, which no other has confirmed: {_located(mismatch)}"


def _located(mismatch: ResultMismatch) -> str:
    description = mismatch.part
    if mismatch.sm is not None:
        description += f" on SM {mismatch.sm}"
    if mismatch.address is not None:
        description += f" at address {mismatch.address:#x}"
    return f"{description} had {mismatch.found:#x} for {mismatch.expected:#x} ({mismatch.count:,} wrong)"
