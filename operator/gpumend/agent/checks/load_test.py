"""The rule of the load-test check: keeps each card's last result and its faults. No I/O.

Both belong to the card and not to its slot, so they are kept by UUID.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from gpumend.api.health import Fault, Gpu, HealthStatus
from gpumend.api.load import LoadOutcome
from gpumend.api.vocabulary import CheckName, Code, Severity, Source
from gpumend.detect.gpu.load_verdict import CODES, UNCONFIRMED, LoadVerdict, finding
from gpumend.detect.rule import CheckRule, Context, Inventory, RuleOutcome


def _card(gpu: Gpu) -> str:
    return gpu.uuid or gpu.pci


class LoadTestRule(CheckRule[bool]):
    """The reading is whether the host has a load test."""

    def __init__(self, stored: HealthStatus) -> None:
        self._results = {_card(gpu): gpu.load_test for gpu in stored.gpus if gpu.load_test}
        self._faults: defaultdict[str, dict[str, str]] = defaultdict(dict)
        """For each card, the message of each fault by its code."""
        self._listed: dict[str, tuple[str, str]] = {}
        """The card and the code of each fault that was last reported, by the fault's id."""
        cards = {gpu.pci: _card(gpu) for gpu in stored.gpus}
        for fault in stored.faults:
            ours = fault.source == Source.PROBE and fault.check == CheckName.LOAD_TEST
            if ours and fault.pci in cards and fault.code in CODES:
                self._faults[cards[fault.pci]][fault.code] = fault.message

    def add_to(self, inventory: Inventory, *, current: bool) -> Inventory:
        if not self._results:
            return inventory
        return replace(inventory, gpus=[gpu.replace(load_test=self._results.get(_card(gpu))) for gpu in inventory.gpus])

    def was_load_tested(self, gpus: Sequence[Gpu], verdicts: Sequence[LoadVerdict], faults: Sequence[Fault]) -> None:
        cards = {gpu.pci: gpu for gpu in gpus}
        slowdowns = (fault for fault in faults if fault.check == CheckName.SLOWDOWN)
        throttled = {fault.pci for fault in slowdowns if fault.severity is not Severity.INFO and not fault.preexisting}
        for verdict in verdicts:
            self._record(cards[verdict.pci], verdict, throttled=verdict.pci in throttled)

    def _record(self, gpu: Gpu, verdict: LoadVerdict, *, throttled: bool) -> None:
        """A `throttled` card has a fault already that says why it is slow, and that waits for the cause to pass."""
        self._results[_card(gpu)] = verdict.result
        faults = self._faults[_card(gpu)]
        if verdict.result.outcome == LoadOutcome.PASSED:
            faults.pop(Code.SLOW_UNDER_LOAD, None)
        new = (found for found in verdict.findings if not (throttled and found.code == Code.SLOW_UNDER_LOAD))
        faults.update({str(found.code): found.message for found in new})
        if Code.WRONG_RESULT in faults:
            faults.pop(UNCONFIRMED, None)

    def accept(self, *, replaced: bool) -> None:
        for card, faults in self._faults.items():
            for code in list(faults) if replaced else [Code.SLOW_UNDER_LOAD]:
                self._waive(card, code)

    def _waive(self, card: str, code: str) -> None:
        """Drops a fault that a person has accepted. A card that is accepted as slow forgets its best speeds."""
        had_it = self._faults[card].pop(code, None) is not None
        if had_it and code == Code.SLOW_UNDER_LOAD and card in self._results:
            self._results[card] = self._results[card].replace(best_speeds=None)

    def judge(self, reading: bool, context: Context) -> RuleOutcome:
        for released in self._listed.keys() - context.raised:
            self._waive(*self._listed[released])
        findings, self._listed = [], {}
        for gpu in context.inventory.gpus:
            for code, message in self._faults[_card(gpu)].items():
                findings.append(finding(code, gpu.pci, message))
                self._listed[findings[-1].id] = (_card(gpu), code)
        return RuleOutcome(findings, not_applicable=None if reading else "this host has no load test")
