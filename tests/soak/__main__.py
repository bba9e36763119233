"""Mixed faults, hung jobs and random kills on a simulated fleet, held against the promises."""

import argparse
import asyncio
import random
import sys
import time

from tests.soak.checker import violations
from tests.soak.driver import Soak

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--nodes", type=int, default=100, help="nodes that get faults; multi-node Jobs have more")
parser.add_argument("--faults", type=int, default=1000)
parser.add_argument("--seed", type=int, default=random.randrange(1_000_000), help="fixes the choices, not the timing")
parser.add_argument("--kill-every", type=float, default=20, help="seconds between kills of an operator; 0 for none")
parser.add_argument("--plant", action="store_true", help="run operators that ignore maxRepairing, which must be caught")
options = parser.parse_args()

print(f"{options.faults} faults on {options.nodes} nodes, seed {options.seed}", flush=True)
began = time.monotonic()
soak = Soak(options.nodes, options.faults, options.seed, kill_every=options.kill_every, plant=options.plant)
run = asyncio.run(soak.run())
print(f"{dict(soak.tally)} in {time.monotonic() - began:.0f} s; {len(run.events)} API events checked")
print(f"operator memory every 30 s, MB: {soak.memory}; {soak.tracebacks} tracebacks in its logs")
found = violations(run)
for check, lines in found.items():
    print(f"BROKEN {check}: {len(lines)}", *lines[:10], sep="\n  ")
print("A promise was broken." if found else "No promise was broken, and no node was left behind.")
sys.exit(bool(found or soak.tracebacks))
