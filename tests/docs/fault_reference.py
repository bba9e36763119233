"""The reference pages on faults and checks. Each verdict is the one that the detectors give."""

import inspect
from dataclasses import fields

from gpumend.agent.checks.table import CHECKS
from gpumend.agent.intervals import Intervals
from gpumend.api.load import LoadOutcome
from gpumend.api.ranks import RankState
from gpumend.api.vocabulary import CheckName, CheckState, format_duration
from gpumend.api.whole_node import CORE_KERNEL_CODES
from gpumend.detect import catalog
from gpumend.detect.gpu import clock_events, early_warnings, links, load_speeds, probes, slowdown, stalled, stuck
from gpumend.detect.gpu.telemetry import STATE, DriverTrouble
from gpumend.detect.kernel.detector import LogDetector
from gpumend.detect.kernel.nvlink import FLOOD_LINES
from gpumend.detect.rdma import ports
from gpumend.detect.readings import BlockedTask, GpuReading, Probe, ProbeState, Sample
from tests.docs.markdown import code, docstrings, members, page, table

GPU = "0000:3b:00"
VERDICT = ("Fault", "Severity", "Remedy", "Message")
_XID = f"NVRM: Xid (PCI:{GPU}):"
_PCI = f"nvidia {GPU}.0:"
_NIC = "mlx5_core 0000:0c:00.0:"
_IN_DRIVER = "\nCall Trace:\n os_acquire_rwlock_write+0x35/0x40 [nvidia]"
_IN_NIC_DRIVER = "\nCall Trace:\n mlx5_cmd_exec+0x35/0x40 [mlx5_core]"
_IN_PACKET_PATH = "\nCall Trace:\n mlx5e_napi_poll+0x35/0x40 [mlx5_core]"
_NVLINK_LINES = (
    "NVRM: postRxDetLinkMask failed",
    "NVRM: Check failed: NVLink fabric state cached by the driver is out of sync",
)

# One example of each shape, written for this page.
REFINED_XIDS = (
    f"{_XID} 45, Ch 00000008 caused by previous Xid 79",
    f"{_XID} 94, Contained: SM (0x1). RST: Yes, D-RST: No",
    f"{_XID} 145, RLW_RXPIPE Nonfatal XC0 i0 Link 01 (0x00000000)",
    f"{_XID} 149, NETIR_LINK_EVT Fatal XC0 i0 Link 01 (0x02600000)",
    f"{_XID} 175, Timeout after 6s of waiting for RPC response from GPU0 GSP!",
)
HOPPER_XID = f"{_XID} 74, NVLink: fatal error detected on link 2(0x1, 0x0, 0x0, 0x0, 0x0, 0x0, 0x0)"
KERNEL_LINES = (
    f"NVRM: GPU {GPU}.0: GPU has fallen off the bus.",
    "NVRM: rpcSendMessage failed with status 0x0000000f",
    f"NVRM: Attempting to remove device {GPU}.0 with non-zero usage count!",
    f"{_PCI} AER: can't recover (no error_detected callback)",
    f"{_PCI} Unable to change power state from D3cold to D0, device inaccessible",
    f"{_PCI} PCIe Bus Error: severity=Corrected, type=Physical Layer",
    f"{_PCI} PCIe Bus Error: severity=Uncorrected (Non-Fatal), type=Transaction Layer",
    f"{_PCI} AMD-Vi: Event logged [IO_PAGE_FAULT domain=0x0001]",
    f"NVRM: BAR1 is 0M @ 0x0 (PCI:{GPU}.0)",
    f"nvidia: probe of {GPU}.0 failed with error -1",
    "NVRM: The NVIDIA probe routine was not called for 1 device(s).",
    f"NVRM: GPU {GPU}.0: RmInitAdapter failed! (0x62:0x40:1860)",
    f"NVRM: GPU {GPU}.0: RmInitAdapter failed! (0x61:0x56:1770)",
    f"NVRM: Rate limiting GSP RPC error prints for GPU at PCI:{GPU}",
    "NVRM: GSP task watchdog timeout @ pc:0x1",
    "NVRM: sanity check failed 0xf waiting for RPC response",
    "NVRM: GSP RM heartbeat timed out",
    "NVRM: Assertion failed: Back to back GSP RPC timeout detected!",
    "NVRM: uvm encountered global fatal error 0x60, requiring os reboot to recover.",
    *("\n".join([line] * times) for line in _NVLINK_LINES for times in (1, FLOOD_LINES)),
    "nvidia-modeset: ERROR: GPU:0: Error while waiting for GPU progress",
    "nvidia-nvswitch0: SXid (PCI:0000:05:00.0): 20034, Fatal, Link 30",
    "nvidia-nvswitch0: SXid (PCI:0000:05:00.0): 12028, Non-fatal, Link 30",
    "INFO: task python:7 blocked for more than 120 seconds." + _IN_DRIVER,
    "watchdog: BUG: soft lockup - CPU#1 stuck for 26s! [python:7]" + _IN_DRIVER,
    "rcu: INFO: rcu_sched self-detected stall on CPU" + _IN_DRIVER,
    "Watchdog detected hard LOCKUP on cpu 1" + _IN_DRIVER,
    "task:python state:D stack:0 pid:7" + _IN_DRIVER,
    "BUG: kernel NULL pointer dereference, address: 0" + _IN_DRIVER,
    "Kernel panic - not syncing: Fatal exception" + _IN_DRIVER,
    "BUG: kernel NULL pointer dereference, address: 0" + _IN_NIC_DRIVER,
    "watchdog: BUG: soft lockup - CPU#1 stuck for 26s! [python:7]" + _IN_NIC_DRIVER,
    "watchdog: BUG: soft lockup - CPU#1 stuck for 26s! [python:7]" + _IN_PACKET_PATH,
    "watchdog: BUG: soft lockup - CPU#1 stuck for 130s! [python:7]" + _IN_PACKET_PATH,
    "rcu: INFO: rcu_sched self-detected stall on CPU" + _IN_PACKET_PATH,
    "INFO: task python:7 blocked for more than 120 seconds." + _IN_NIC_DRIVER,
    f"{_NIC} device's health compromised - reached miss count",
    f"{_NIC} health recovery failed",
    f"{_NIC} health recovery succeeded",
    "EDAC MC0: 1 UE memory read error on DIMM_A1 (channel:0 slot:0)",
    "EDAC MC0: 1 CE memory read error on DIMM_A1 (channel:0 slot:0)",
)


def _verdict(finding):
    then = f", then {code(finding.then)}" if finding.then else ""
    return code(finding.id.partition("/")[2]), code(finding.severity), code(finding.remedy) + then, finding.message


def _logged(example, architectures=None):
    detector, lines = LogDetector(architectures), example.split("\n")
    *repeats, finding = [each for line in lines for each in detector.feed(line)]
    stack = f" with a stack in {code(lines[-1].split()[-1].strip('[]'))}" if lines[1:] else ""
    if repeats:
        stack = f", {len(lines)} times within an hour"
    card = f" on {architectures[GPU]}" if architectures else ""
    return code(lines[0]) + stack + card, *_verdict(finding)


def _probed(state, **rest):
    """The findings after the same probe has come for a quarter of an hour."""
    detector = probes.ProbeDetector()
    return [detector.feed(Probe(t, state, **rest)) for t in (0, 450, 900)][-1]


def _from_nvml():
    memory = {"remap_failed": True, "remap_pending": True, "uncorrected_errors": 1, "worn_out": True}
    broken = GpuReading(GPU, lost="GPU is lost", fabric_error="Timeout", inforom_corrupt=True, **memory)
    return [
        *_probed(ProbeState.HUNG),
        *_probed(ProbeState.CRASHED),
        *_probed(ProbeState.ANSWERED, blocked=(BlockedTask(7, "python", "os_acquire_rwlock_write"),)),
        probes.missing(GPU),
        *probes.judge_reading(broken),
        probes.left_fabric(GPU),
        *_probed(ProbeState.ANSWERED, gpus=(GpuReading(GPU, fabric_ready=False),)),
        probes.links_down(GPU, 16, 18),
        probes.fewer_links(GPU, 16, 18),
    ]


def _of_the_other_checks():
    for check in CHECKS:
        for finding in check.faults:
            yield code(check.name), *_verdict(finding)[:3]


def _whole_node_faults():
    yield code("NIC"), "All"
    yield code("Host"), "All, including node signals"
    yield code("NVSwitch"), "All but SXids"
    yield (
        code("GPU"),
        "A slowdown, a fault that waits for recovery, a node signal whose remedy is `ResetGPU`, and what any check but"
        " `nvml` and `kernel-log` finds. Also every kernel line with a code, such as `pcie` or `oops`, except "
        + ", ".join(map(code, CORE_KERNEL_CODES)),
    )


def faults():
    entries = [*catalog.RECOVERY_ACTIONS.items(), ("other", catalog.UNKNOWN_ACTION)]
    actions = [(number, each.meaning, code(each.severity), code(each.remedy)) for number, each in entries]
    refined = [*map(_logged, REFINED_XIDS), _logged(HOPPER_XID, {GPU: "Hopper"})]
    return page(
        "Faults",
        "A fault's id is `ADDRESS/KIND/CODE`. [Detection](../detection.md) explains how faults are found.",
        "## Xids",
        inspect.getdoc(catalog).partition("\n\n")[2],
        catalog.markdown_table(),
        f"Any other code is `{catalog.UNKNOWN_XID.severity}`. For some codes the rest of the line changes the verdict:",
        table(("Example", *VERDICT), refined),
        "## Recovery actions",
        "Xid 154 and NVML give the driver's own verdict as a number.",
        table(("Number", "Meaning", "Severity", "Remedy"), actions),
        "## Other kernel lines",
        table(("Example", *VERDICT), map(_logged, KERNEL_LINES)),
        "## NVML",
        table(VERDICT, map(_verdict, _from_nvml())),
        "## The other checks",
        table(("Check", *VERDICT[:3]), _of_the_other_checks()),
        "## Whole-node faults",
        "A [rule](../policy.md#whole-node-faults) must name the component of these faults to give them steps.",
        table(("Component", "Faults"), _whole_node_faults()),
    )


def _thresholds(module):
    for name, meaning in docstrings(module).items():
        if isinstance(value := getattr(module, name), int | float):
            yield module.__name__.rpartition(".")[2], code(name), f"{value:g}", meaning


def _counters():
    for name, limit in ports.ERROR_LIMITS.items():
        yield f"An RDMA port's {code(name)}", limit, format_duration(ports.ERROR_WINDOW)
    for limit, words in early_warnings.ERROR_LIMITS.values():
        yield words, f"{limit:,}", format_duration(early_warnings.ERROR_WINDOW)


def checks():
    times = [
        (code(name), format_duration(getattr(Intervals, name)), why) for name, why in docstrings(Intervals).items()
    ]
    rules = (stuck, stalled, slowdown, clock_events, early_warnings, links, ports, load_speeds)
    thresholds = [row for module in rules for row in _thresholds(module)]
    floors = [
        (each.description, f"{each.floor:.0%}", f"{each.floor_at_power_limit:.0%}") for each in load_speeds.MEASURES
    ]
    sample = [(code(field.name), docstrings(Sample).get(field.name, "")) for field in fields(Sample)]
    return page(
        "Checks",
        table(("Check", "Finds"), members(CheckName)),
        "A GpuHealth's `status.checks` gives the state of each.",
        table(("State", "Meaning"), members(CheckState)),
        "## Rank states",
        "The first state that fits a rank's last 30 seconds applies.",
        table(("State", "Signs"), members(RankState)),
        "## Outcomes of the load test",
        table(("Outcome", "Meaning"), members(LoadOutcome)),
        "## Times",
        table(("Name", "Default", "Meaning"), times),
        "## Thresholds",
        table(("Rule", "Name", "Value", "Meaning"), thresholds),
        table(("Counter", "Reported when it rises by more than", "Within"), _counters()),
        table(("Load test", "Slow below", "Against other nodes, at its power limit"), floors),
        "## Telemetry format",
        "`gpumend record` writes one JSON object a line, for one GPU at one moment. Only `t` and `pci` are required,"
        " and `null` means that the GPU does not say.",
        table(("Field", "Meaning"), sample),
        "A line's `state` has what else NVML says of the GPU, and leaves out what is unknown. A GPU that gives"
        " no sample has only `t`, `pci` and these two objects.",
        table(("Field of `state`", "Meaning"), [(code(name), docstrings(GpuReading).get(name, "")) for name in STATE]),
        "A line has a `driver` if the driver did not answer in full.",
        table(("Field of `driver`", "Meaning"), [(code(name), why) for name, why in docstrings(DriverTrouble).items()]),
    )
