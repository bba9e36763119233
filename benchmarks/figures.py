"""The figures that the benchmark reports, and their targets."""

import sys
import time
from dataclasses import dataclass

from rich import box
from rich.console import Console
from rich.table import Table

_began = time.monotonic()


def say(text):
    minutes, seconds = divmod(round(time.monotonic() - _began), 60)
    print(f"{minutes:2}:{seconds:02} {text}", file=sys.stderr, flush=True)


@dataclass(frozen=True)
class Figure:
    what: str
    path: str
    """Where its value is in the JSON."""
    unit: str
    target: float | None = None
    """The most that it may be. With `against`, the most that the ratio may be."""
    against: str | None = None

    def row(self, measured):
        """Its cells in the table, or None if it has not been measured."""
        ours = _at(measured, self.path)
        theirs = _at(measured, self.against) if self.against else 1
        if ours is None or theirs is None:
            return None
        value = round(ours / theirs, 2)
        comparison = (f"{theirs} {self.unit}", f"{value}x") if self.against else ("", "")
        target = f"{self.target}x" if self.against else f"{self.target} {self.unit}"
        verdict = ("", "") if self.target is None else (target, "met" if value <= self.target else "MISSED")
        return self.what, f"{ours} {self.unit}", *comparison, *verdict


def _at(measured, path):
    for key in path.split("."):
        measured = None if measured is None else measured.get(key)
    return measured


def _command(what, name, target):
    return Figure(what, f"commands.{name}.ms", "ms", target, f"commands.{name}.kubectlMs")


_BUSY = "repair.backToBack"
FIGURES = [
    Figure("Line to cordon, quiet: median", "repair.lineToCordonMs.median", "ms", 2, "repair.floorMs.median"),
    Figure("Line to cordon, quiet: 99th", "repair.lineToCordonMs.p99", "ms", 3, "repair.floorMs.p99"),
    Figure("Back to back: median", f"{_BUSY}.lineToCordonMs.median", "ms", 2, f"{_BUSY}.floorMs.median"),
    Figure("Back to back: 99th", f"{_BUSY}.lineToCordonMs.p99", "ms", 3, f"{_BUSY}.floorMs.p99"),
    Figure("Back to back, quiet floor: median", f"{_BUSY}.lineToCordonMs.median", "ms", 2, "repair.floorMs.median"),
    Figure("Back to back, quiet floor: 99th", f"{_BUSY}.lineToCordonMs.p99", "ms", 3, "repair.floorMs.p99"),
    Figure("Xid to job running, less the reset: median", "repair.faultToRunningMs.median", "ms"),
    Figure("gpumend's share of that: median", "repair.ownShareMs.median", "ms", 2000),
    Figure("gpumend's share of that: 99th", "repair.ownShareMs.p99", "ms", 2000),
    Figure("Hang to job running, less the timers", "restart.faultToRunningMs", "ms"),
    Figure("gpumend's share of that", "restart.ownShareMs", "ms", 2000),
    Figure("Faults on a fifth of the fleet, to the last cordon", "burstSeconds", "s", 2, "floorBurstSeconds"),
    Figure("Last pod gone to order, median", "repair.lastPodToOrderMs.median", "ms", 250),
    Figure("Checks passed to uncordon, median", "repair.checksToUncordonMs.median", "ms", 250),
    Figure("One repair by reset", "repair.writes", "writes", 20),
    Figure("Healthy fleet, Leases aside", "idle.writes", "writes", 0),
    Figure("Healthy fleet, operator CPU", "idle.cpuPercent", "%", 2),
    Figure("Operator memory, peak", "peakMemoryMB", "MB", 250),
    Figure("Start to ready", "start.cpuSeconds", "CPU s", 20),
    Figure("The same with failed pods, until idle", "failedPods.start.cpuSecondsUntilIdle", "CPU s", 20),
    Figure("First rejected pod to cordon", "failedPods.cordonSeconds", "s", 10),
    Figure("Leader killed to next cordon", "failoverSeconds", "s", 20),
    Figure(
        "CPU for a repair, against a tenth of the fleet",
        "repair.operatorCpuMs",
        "ms",
        1.3,
        "repairAtATenth.operatorCpuMs",
    ),
    Figure("A hang of a fifth of the fleet", "hang.incidents", "incident", 1),
    Figure("Its last report to its grouped stacks", "hang.lastFaultToIncidentSeconds", "s", 10),
    Figure("Its incident", "hang.incidentWrites", "writes", 20),
    Figure("Its nodes", "hang.cordonedMembers", "cordoned", 0),
    Figure("An Xid elsewhere meanwhile, slowest cordon", "hang.slowestCordonElsewhereSeconds", "s", 1),
    _command("status, against kubectl get", "status", 0.5),
    Figure("The same with 4% of the nodes faulty", "statusWithFaults.ms", "ms", 0.5, "statusWithFaults.kubectlMs"),
    _command("explain NODE, against kubectl describe", "explain", 6),
    _command("report, against kubectl get", "report", 2),
    Figure("report NODE", "commands.ticket.ms", "ms"),
    Figure("preflight", "commands.preflight.ms", "ms"),
    Figure("maintain --dry-run on 20 nodes", "commands.maintain.ms", "ms"),
    Figure("The same on every node", "commands.maintainAll.ms", "ms"),
    Figure("analyze, a syslog", "analyze.analyze_seconds", "s"),
    Figure("analyze, memory", "analyze.peak_megabytes", "MB", 100),
]


class Results:
    def __init__(self, machine):
        self.measured = {"machine": machine}

    def rows(self):
        return [row for figure in FIGURES if (row := figure.row(self.measured))]

    def add(self, **measured):
        """Stores measurements, and prints the figures that they complete."""
        earlier = self.rows()
        self.measured |= measured
        for what, ours, theirs, ratio, target, verdict in (row for row in self.rows() if row not in earlier):
            against = f", {ratio} of {theirs}" if theirs else ""
            say(f"  {what}: {ours}{against}" + (f" (target {target}: {verdict})" if target else ""))

    def failed(self, part, error):
        self.measured.setdefault("failed", {})[part] = repr(error)

    def print_table(self):
        headings = ("Measure", "gpumend", "Against", "Ratio", "Target", "")
        table = Table(*headings, title=self.measured["machine"], box=box.SIMPLE_HEAD)
        for row in self.rows():
            table.add_row(*row)
        for part in self.measured.get("failed", ()):
            table.add_row(f"The part {part}", "", "", "", "", "FAILED")
        Console(stderr=True, width=110).print(table)
