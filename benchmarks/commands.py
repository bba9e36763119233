"""The commands as a person runs them, beside what that person would ask of kubectl."""

import asyncio
import shlex
import statistics
import subprocess
import sys
import tempfile
import time

from benchmarks import bulk
from benchmarks.analyze import as_installed
from benchmarks.fleet import LAST_WRITES_WITHIN
from gpumend.api import keys
from gpumend.api.overview import read_overview
from gpumend.kube.resources import LEASES

GPUMEND = [sys.executable, "-c", "from gpumend.cli.main import main; main()"]
NODE = bulk.name(7)
OFTEN, SELDOM = 15, 3
COMMANDS = {
    "status": (5, "gpumend status", "kubectl get nodes,gpuhealths"),
    "explain": (OFTEN, f"gpumend explain {NODE}", f"kubectl describe node/{NODE} gpuhealth/{NODE}"),
    "ticket": (SELDOM, f"gpumend report {NODE}"),
    "maintain": (SELDOM, "gpumend maintain -l pool=live --step RebootNode --dry-run"),
    "maintainAll": (SELDOM, "gpumend maintain -l pool --step RebootNode --dry-run"),
    "preflight": (SELDOM, "gpumend preflight"),
    "report": (SELDOM, "gpumend report", "kubectl get nodes,gpuhealths,gpuremediations"),
}
"""How often each runs, the command, and what it is compared with."""


def _medians(plane, runs, *lines):
    """Milliseconds for each command line. They take turns, and the first turn only writes the bytecode."""
    programs = {"gpumend": GPUMEND, "kubectl": [plane.tools["kubectl"]]}

    def seconds(line, environment):
        program, *words = shlex.split(line)
        began = time.perf_counter()
        subprocess.run([*programs[program], *words], env=environment, stdout=subprocess.DEVNULL, check=True)
        return time.perf_counter() - began

    with tempfile.TemporaryDirectory() as directory:
        environment = as_installed(directory) | {"KUBECONFIG": str(plane.kubeconfig), "HOME": directory}
        turns = [[seconds(line, environment) for line in lines] for _ in range(runs + 1)][1:]
    medians = (round(1000 * statistics.median(times)) for times in zip(*turns, strict=True))
    return dict(zip(("ms", "kubectlMs"), medians, strict=False))


async def measure(bench):
    await bench.need_operator()
    await bench.quiet(bench.operator)
    return {name: await asyncio.to_thread(_medians, bench.box.plane, *command) for name, command in COMMANDS.items()}


async def status_with_faults(bench, faulty):
    """With this many nodes that need a person, those that earlier parts have left among them."""
    await bench.need_operator()
    await asyncio.sleep(LAST_WRITES_WITHIN)
    overview = read_overview(await bench.api.get(LEASES.within(keys.DEFAULT_NAMESPACE), keys.LEADER_LEASE))
    await bench.burst(max(1, faulty - len(overview.others)))
    await asyncio.sleep(LAST_WRITES_WITHIN)
    return await asyncio.to_thread(_medians, bench.box.plane, *COMMANDS["status"])
