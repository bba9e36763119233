"""What happens to gpumend itself: its operators and agents are killed, and its writes are refused."""

import asyncio
from pathlib import Path

from tests.soak.run import Refusal

FAULTY = str(Path(__file__).parents[1] / "loop" / "faulty_operator.py")
OPERATORS = ("a", "b")
LEASE_SECONDS = 6
REFUSED_SECONDS = 12
REFUSED_PLACES = ("nodes", "gpuhealths", "gpuremediations", "gpuremediations/status")


class Accidents:
    def __init__(self, stage):
        self.stage, self.random, self.tally = stage, stage.random, stage.tally
        self._switch = stage.box.directory / "refused"
        self._switch.write_text("")

    def start_operators(self, *, ignore_budget):
        accident = "ignore-budget" if ignore_budget else f"refuse-listed={self._switch}"
        for name in OPERATORS:
            self.stage.box.spawn_operator(name, f"--lease-duration={LEASE_SECONDS}s", launcher=(FAULTY, accident))

    async def kill_operators(self, every, until_share):
        while True:
            await asyncio.sleep(self.random.uniform(0.5, 1.5) * every)
            if self.stage.share_done > until_share:
                return
            process = self.stage.box.plane.processes[self.random.choice(OPERATORS)]
            process.kill()
            self.tally["operator kills"] += 1
            try:
                if self.tally["operator kills"] % 4 == 0:  # A leader that is back at once keeps its Lease.
                    await asyncio.sleep(LEASE_SECONDS)
            finally:
                process.start()

    def _one_in(self, phases, kubelets, otherwise):
        records = self.stage.history.open_records()
        names = {record["spec"]["nodeName"] for record in records if record.get("status", {}).get("phase") in phases}
        return self.random.choice([kubelet for kubelet in kubelets if kubelet.name in names] or otherwise)

    async def kill_agents(self, kubelets, otherwise, within):
        """Of one of `kubelets` that is being repaired or checked, if there is one.

        It stops at the last fault, or the last node under repair would get every kill, and never finish a check.
        """
        while not self.stage.is_over():
            await asyncio.sleep(self.random.uniform(0, within))
            self._one_in(("Repairing", "Verifying"), kubelets, otherwise).kill_agent()
            self.tally["agent kills"] += 1

    async def refuse_writes(self, kubelets):
        """One node at a time has one kind of write refused, for long enough that it must show."""
        stage, switch, attempts = self.stage, self._switch, self._switch.with_suffix(".log")
        async for _ in stage.rounds(0):
            node = self._one_in(("Pending", "Waiting", "Draining"), kubelets, kubelets).name
            began = await stage.history.version()
            attempts.write_text("")
            switch.write_text(f"{node} {self.random.choice(REFUSED_PLACES)}")
            await asyncio.sleep(REFUSED_SECONDS)
            switch.write_text("")
            tries = [tuple(map(float, line.split())) for line in attempts.read_text().splitlines()]
            stage.refusals.append(Refusal(node, began, await stage.history.version(), tries))
            self.tally["refused writes"] += len(tries)
            await stage.pause(self.random.uniform(0, 6))
