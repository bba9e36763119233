"""Measures gpumend on a real control plane, beside the least that any client would need. Linux only.

Each figure is printed as it comes. The table follows at the end, and the JSON goes to standard output.
"""

import argparse
import asyncio
import json
import os
import platform
import sys
from pathlib import Path

from benchmarks import parts
from benchmarks.figures import Results

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(parts.NAMES)}; by default all")
parser.add_argument("--nodes", type=int, default=5000, help="at least 250")
parser.add_argument("--samples", type=int, default=100, help="of each latency")
parser.add_argument("--sample-seconds", type=int, default=180, help="sampling ends after this long, even with fewer")
parser.add_argument("--idle-seconds", type=int, default=60, help="the operator's periodic work repeats each minute")
parser.add_argument("--log-mb", type=int, default=1000, help="size of the syslog for analyze; 0 leaves it out")
options = parser.parse_args()
if options.nodes < 250 or options.samples < 4:
    parser.error("--nodes must be at least 250, and --samples at least 4")
if unknown := set(options.parts) - set(parts.NAMES):
    parser.error(f"no part is called {min(unknown)}; there are {', '.join(parts.NAMES)}")

cpu = Path("/proc/cpuinfo").read_text().partition("model name")[2].split("\n")[0].strip("\t :")
results = Results(f"{os.cpu_count()} cores, {cpu or platform.machine()}, Python {platform.python_version()}")
try:
    asyncio.run(parts.run(options, results))
finally:
    results.print_table()
    print(json.dumps(results.measured, indent=2))
sys.exit("failed" in results.measured)
