"""Judges what a recording says besides its samples, with the rules of the agent."""

from collections.abc import Collection

from gpumend.api.health import Gpu
from gpumend.detect.findings import Finding, printable
from gpumend.detect.gpu.fabric import FabricHealthRule
from gpumend.detect.gpu.inventory import shortfalls, update_inventory
from gpumend.detect.gpu.links import SwitchLinksRule
from gpumend.detect.gpu.probes import LINKS_DOWN, ProbeDetector, no_fabric, waits_for_fabric
from gpumend.detect.gpu.telemetry import Line
from gpumend.detect.readings import GpuReading, Probe, ProbeState
from gpumend.detect.rule import Context, Inventory


class StateReview:
    def __init__(self) -> None:
        self._detector = ProbeDetector()
        self._gpus: list[Gpu] = []
        self._of_the_node: list[Finding] = []
        self._training = self._has_switch = False
        self._problem = ""
        self._readings: dict[str, GpuReading] = {}
        """The latest of each GPU. A line that is cut out of a file is no missing GPU."""

    @property
    def doubt(self) -> str | None:
        """Why a clean verdict on the latest lines could not be trusted."""
        if self._problem:
            return printable(f"at the end of the recording, {self._problem}")
        return "at the end of the recording, NVLinks are down while the fabric starts" if self._training else None

    def feed(self, t: float, lines: Collection[Line]) -> list[Finding]:
        """Takes the lines of one moment, and returns the findings that hold then."""
        earlier, self._readings = (
            self._readings,
            self._readings | {line.sample.pci: line.state for line in lines if line.state},
        )
        probe = Probe(t, ProbeState.ANSWERED, tuple(self._readings.values()))
        if self._readings != earlier:
            self._of_the_node = self._judge_node(probe)
        if trouble := next((line.driver for line in lines if line.driver), None):
            probe = Probe(t, trouble.state, probe.gpus, trouble.message, trouble.hung_on)
        self._problem = (trouble.message or f"the driver's state is {trouble.state}") if trouble else ""
        return [*self._detector.feed(probe), *self._of_the_node]

    def _judge_node(self, probe: Probe) -> list[Finding]:
        self._gpus = update_inventory(self._gpus, probe.gpus)
        waiting = [no_fabric(gpu.pci) for gpu in probe.gpus if waits_for_fabric(gpu)]
        lacking = shortfalls(self._gpus, probe.gpus)
        certain = [finding for finding in lacking if not (waiting and finding.code == LINKS_DOWN)]
        self._training = certain != lacking
        self._has_switch |= any(gpu.nvswitch for gpu in probe.gpus)
        inventory = Inventory(self._gpus, has_nvswitch=self._has_switch)
        if not waiting and (
            of_switch := SwitchLinksRule(after=0).judge(probe, Context(probe.t, inventory=inventory)).findings
        ):
            certain = [*(finding for finding in certain if finding.code != LINKS_DOWN), *of_switch]
        return [*certain, *waiting, *FabricHealthRule(after=0).judge(probe, Context(probe.t)).findings]
