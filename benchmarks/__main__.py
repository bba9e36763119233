"""Measures gpumend on a real control plane, beside the least that any client would need. Linux only."""

import argparse
import asyncio
import json
import os
import platform
import subprocess
import sys
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table

from benchmarks import fleet

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("--nodes", type=int, default=5000, help="at least 250")
parser.add_argument("--samples", type=int, default=200)
parser.add_argument("--idle-seconds", type=int, default=120)
parser.add_argument("--log-mb", type=int, default=1000, help="size of the syslog for analyze; 0 leaves it out")
options = parser.parse_args()
if options.nodes < 250 or options.samples < 4:
    parser.error("--nodes must be at least 250, and --samples at least 4")

cpu = Path("/proc/cpuinfo").read_text().partition("model name")[2].split("\n")[0].strip("\t :")
result = {"machine": f"{os.cpu_count()} cores, {cpu or platform.machine()}, Python {platform.python_version()}"}
result |= asyncio.run(fleet.measure(options.nodes, options.samples, options.idle_seconds))
repair, tenth, bare_burst = result["repair"], result["repairAtATenth"], result["floorBurstSeconds"]
hang = result["hang"]


def ratio(what, ours, theirs, unit, most):
    return what, f"{ours} {unit}", f"{theirs} {unit}", round(ours / theirs, 2), most, "x"


def amount(what, value, unit, most):
    return what, f"{value} {unit}", "", value, most, f" {unit}"


rows = [
    ratio("Kernel line to cordon, median", repair["lineToCordonMs"]["median"], repair["floorMs"]["median"], "ms", 2),
    ratio("Kernel line to cordon, 99th", repair["lineToCordonMs"]["p99"], repair["floorMs"]["p99"], "ms", 3),
    ratio(f"{result['burstFaults']} faults, to the last cordon", result["burstSeconds"], bare_burst, "s", 2),
    amount("Last pod gone to order, median", repair["lastPodToOrderMs"]["median"], "ms", 250),
    amount("Checks passed to uncordon, median", repair["checksToUncordonMs"]["median"], "ms", 250),
    amount("One repair by reset", repair["writes"], "writes", 20),
    amount("Healthy fleet, Leases aside", result["idle"]["writes"], "writes", 0),
    amount("Healthy fleet, operator CPU", result["idle"]["cpuPercent"], "%", 2),
    amount("Operator memory, peak", result["peakMemoryMB"], "MB", 250),
    amount("Start to ready", result["start"]["cpuSeconds"], "CPU s", 20),
    amount("Leader killed to next cordon", result["failoverSeconds"], "s", 20),
    ratio("CPU for a repair, against a tenth of the fleet", repair["operatorCpuMs"], tenth["operatorCpuMs"], "ms", 1.3),
    amount(f"A hang of {hang['nodes']} nodes", hang["incidents"], "incident", 1),
    amount("Its last fault to its named suspect", hang["lastFaultToIncidentSeconds"], "s", 10),
    amount("Its incident", hang["incidentWrites"], "writes", 20),
    amount("Its nodes", hang["cordonedMembers"], "cordoned", 0),
    amount("An Xid elsewhere meanwhile, slowest cordon", hang["slowestCordonElsewhereSeconds"], "s", 1),
]
if options.log_mb:
    # From a small process, because a child's peak memory starts at its parent's.
    printed = subprocess.check_output([sys.executable, "-m", "benchmarks.analyze", str(options.log_mb)])
    log = result["analyze"] = json.loads(printed)
    rows.append(ratio("analyze, against grep -c", log["analyze_seconds"], log["grep_seconds"], "s", 5))
    rows.append(amount("analyze, memory", log["peak_megabytes"], "MB", 100))

table = Table("Measure", "gpumend", "Against", "Ratio", "Target", "", title=result["machine"], box=box.SIMPLE_HEAD)
for what, ours, theirs, value, most, unit in rows:
    table.add_row(
        what, ours, theirs, f"{value}x" if theirs else "", f"{most}{unit}", "met" if value <= most else "MISSED"
    )
Console(stderr=True, width=110).print(table)
print(json.dumps(result, indent=2))
