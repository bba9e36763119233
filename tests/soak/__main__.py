"""Faults, hung jobs, planned work, refused writes and kills on a simulated fleet, held against the promises."""

import argparse
import asyncio
import gc
import math
import os
import pickle
import random
import sys
import time
from pathlib import Path
from statistics import linear_regression, median

from tests.soak.checker import violations
from tests.soak.checks.planned import endings, share_that_ended
from tests.soak.driver import Soak

KILL_FOR = 0.4
"""Operators are killed in this share of the run only, so that one process shows the memory of its second half."""
FLAT_WITHIN = 1.03
FEWEST_SAMPLES = 450
"""One is taken each second. In a shorter run, the caches are still filling."""

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--nodes", type=int, default=60, help="nodes in the storm of faults; there are 24 or more others")
parser.add_argument("--faults", type=int, default=5000)
parser.add_argument("--minutes", type=float, default=math.inf, help="cause no more faults after this long")
parser.add_argument("--seed", type=int, default=random.randrange(1_000_000), help="fixes the choices, not the timing")
parser.add_argument("--kill-every", type=float, default=20, help="seconds between kills of an operator; 0 for none")
parser.add_argument("--rest", type=float, default=3, help="the most seconds between a node's faults")
parser.add_argument("--plant", action="store_true", help="run operators that ignore maxRepairing, which must be caught")
parser.add_argument("--keep", type=Path, help="a file for the pickled run, with the operators' logs")
options = parser.parse_args()

print(f"{options.faults} faults on {options.nodes} nodes, seed {options.seed}", flush=True)
began = time.monotonic()
os.environ.setdefault("GOGC", "400")  # The API server sets the pace, and is faster with more memory.
gc.set_threshold(50_000, 50, 10_000)  # Every event is kept, and a full collection would stall the simulated nodes.
soak = Soak(
    options.nodes,
    options.faults,
    options.seed,
    kill_every=options.kill_every,
    kill_for=KILL_FOR,
    minutes=options.minutes,
    rest=options.rest,
    plant=options.plant,
    say=lambda line: print(f"{time.monotonic() - began:5.0f} s {line}", flush=True),
)
run = asyncio.run(soak.run())
if options.keep:
    options.keep.write_bytes(pickle.dumps(run))
print(f"{dict(soak.stage.tally)} in {time.monotonic() - began:.0f} s; {len(run.events)} API events checked")
print(f"{len(soak.stage.kinds)} kinds of fault: {dict(soak.stage.kinds)}")
for where, nodes in (("in all", None), ("in the storm", soak.storm.nodes)):
    counts = endings(run, nodes)
    print(f"{where}, {share_that_ended(counts):.0%} of {counts.total()} planned turns ran to their end: {dict(counts)}")
second_half = [(done, megabytes) for done, megabytes in soak.memory if 0.5 <= done < 1]
grew = False
if len(second_half) >= FEWEST_SAMPLES:
    # A line through all samples, since each one swings by a few percent with the number of open connections.
    shares, samples = zip(*second_half, strict=True)
    line = linear_regression(shares, samples)
    first, last = (line.intercept + line.slope * share for share in (0.5, 1))
    grew = not last <= first * FLAT_WITHIN
    print(f"operator memory over the second half: {first:.1f} MB to {last:.1f} MB, which is {'not ' * grew}flat")
    print(f"medians of its first and last 90 seconds: {median(samples[:90]):.1f} MB and {median(samples[-90:]):.1f} MB")
else:
    print("the run was too short to judge the operator's memory")
found = violations(run)
for check, lines in found.items():
    print(f"BROKEN {check}: {len(lines)}", *lines[:10], sep="\n  ")
print("A promise was broken." if found else "No promise was broken, and no node was left behind.")
sys.exit(bool(found or grew))
