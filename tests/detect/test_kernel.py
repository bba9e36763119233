from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from gpumend.detect import catalog
from gpumend.detect.findings import Finding
from gpumend.detect.kernel import LogDetector
from gpumend.offline.kernel_log.formats import read_line
from gpumend.offline.kernel_log.reader import LogReview
from tests.memory import peak_bytes

GPU = "0000:3b:00"
XID = f"NVRM: Xid (PCI:{GPU}): "
TIMEOUT = "Timeout after 6s of waiting for RPC response from GPU2 GSP! Expected function 10 (FREE) (0x1 0x0)."
MARKED = "NVRM: nvAssertOkFailedNoLog: Assertion failed: Reset required [NV_ERR_RESET_REQUIRED] (0x62) from x @ a.c:1"
seeded = settings(derandomize=True, max_examples=300, deadline=None, database=None)


def feed(*lines: str) -> list[Finding]:
    detector = LogDetector()
    return [finding for line in lines for finding in detector.feed(line)]


def verdicts(findings: list[Finding]) -> list[str]:
    return [f"{finding.id} {finding.severity} {finding.remedy}" for finding in findings]


def action(number: int, name: str = "Some Name") -> str:
    return f"{XID}154, GPU recovery action changed from 0x2 (Node Reboot Required) to {number:#x} ({name})"


def dump(header: str, *frames: str, name: str = "trainer") -> list[str]:
    task = f"task:{name:<15} state:D stack:0     pid:71    ppid:2      flags:0x00004000"
    return [
        header,
        "      Tainted: P  OE  6.8.0",
        task,
        "Call Trace:",
        " <TASK>",
        " schedule+0x10/0x90",
        *frames,
        " </TASK>",
    ]


HUNG = "INFO: task trainer:71 blocked for more than 122 seconds."
LOCKUP = "watchdog: BUG: soft lockup - CPU#3 stuck for 26s! [trainer:71]"
DRIVER_FRAME = " os_acquire_mutex+0x31/0x40 [nvidia]"


@pytest.mark.parametrize(
    ("text", "pci", "process"),
    [
        (f"{XID}31, Ch 00000010, intr 0", GPU, None),
        (f"{XID}31, pid=40, Ch 00000010", GPU, None),
        (f"{XID}31, pid=40, name=VLLM::Engine, channel 0x10", GPU, "VLLM::Engine"),
        (f"{XID}31, pid='<unknown>', name=<unknown>, Ch 00000010", GPU, None),
        ("NVRM: Xid (0000:3b:00): 31, Ch 00000010", GPU, None),
        ("NVRM: Xid (PCI:0000:3b:00 GPU-I:02): 31, pid=40, Ch 1", GPU, None),
        ("NVRM: Xid (PCI:0000:3b:00 GPU-I:02 GPU-CI:01): 31, pid=40, Ch 1", GPU, None),
        ("NVRM: Xid (PCI:10002:0a:1f): 31, Ch 1", "10002:0a:1f", None),
        ("NVRM: Xid (0005:00): 31, Ch 1", None, None),
        ("NVRM: Xid (PCI:xxxx:xx:xx): 31, Ch 1", None, None),
    ],
)
def test_every_generation_of_the_xid_line(text, pci, process):
    [finding] = feed(text)
    assert (finding.xid, finding.pci, finding.process, finding.evidence) == (31, pci, process, (text,))


# The text after the process, for every code whose verdict depends on it, and a few whose verdict does not.
TEXTS = {
    (13, "Graphics Exception: ESR 0x1=0x2"): "ApplicationError/13 Info RestartWorkload",
    (43, "Ch 00000008"): "ApplicationError/43 Info None",
    (45, "Ch 00000008"): "ApplicationError/45 Info None",
    (45, "Ch 00000008 caused by previous Xid 31"): "ApplicationError/45 Info RestartWorkload",
    (45, "Ch 00000008 caused by previous Xid 146"): "LinkError/45 Degraded ResetGPU",
    (45, "Ch 00000008 caused by previous Xid 79"): "Lost/45 Critical RebootNode",
    (79, "GPU has fallen off the bus."): "Lost/79 Critical RebootNode",
    (94, "Contained: SM (0x1). RST: No, D-RST: No"): "MemoryError/94 Info RestartWorkload",
    (94, "Contained: SM (0x1). RST: No, D-RST: Yes"): "MemoryError/94 Degraded ResetGPU",
    (94, "Contained: SM (0x1). RST: Yes"): "MemoryError/94 Degraded ResetGPU",
    (119, TIMEOUT): "GspTimeout/119 Critical ResetGPU",
    (145, "RLW_RXPIPE  Nonfatal  XC0 i0 Link 03 (0x00000008 0x1)"): "LinkError/145 Info None",
    (147, "TREX  Fatal   XC0 i0 Link 03 (0x00000008 0x1)"): "LinkError/147 Info None",
    (149, "NETIR_LINK_EVT  Fatal   XC0 i0 Link 02 (0x004001c6 0x0)"): "LinkError/149 Critical ResetGPU",
    (149, "NETIR_LINK_EVT  Fatal   XC0 i0 Link 02 (0x028001c6 0x0)"): "LinkError/149 Info None",
    (150, "MSE_WATCHDOG Fatal XC0 i0 Link -1 (0x00000000 0x0)"): "LinkError/150 Critical ResetGPU",
    (154, "GPU recovery action changed from 0x0 (None) to 0x2 (OS Reboot)"): "ResetRequired/154 Critical RebootNode",
    (159, "CHI error"): "LinkError/159 Degraded ResetGPU",
    (175, TIMEOUT): "GspTimeout/175 Critical ResetGPU",
    (999, "something new"): "Other/999 Info None",
}


@pytest.mark.parametrize(("line", "expected"), TEXTS.items())
def test_xid_verdicts(line, expected):
    assert verdicts(feed(f"{XID}{line[0]}, {line[1]}")) == [f"{GPU}/{expected}"]


@pytest.mark.parametrize(
    ("number", "expected"),
    [(1, "Critical ResetGPU"), (4, "Degraded ResetGPU"), (7, "Critical RebootNode"), (0x2A, "Degraded ResetGPU")],
)
def test_xid_154_is_read_by_its_number(number, expected):
    assert verdicts(feed(action(number, "None"))) == [f"{GPU}/ResetRequired/154 {expected}"]


def test_xid_154_to_zero_takes_back_the_fault():
    fault, recovery = feed(action(1), action(0))
    assert (fault.recovered, recovery.recovered, recovery.id) == (False, True, fault.id)


def test_a_shortened_nvlink_line_is_believed_only_without_a_name():
    found = feed(f"{XID}149, NETIR_INT Fatal ...", f"{XID}149, pid=1, name=a Fatal, NETIR_INT Nonfatal ...")
    assert [finding.severity for finding in found] == ["Critical", "Info"]


def test_a_teardown_defers_to_a_cause_that_was_logged():
    found = feed(f"{XID}145, RLW_REMAP Nonfatal XC0 i0 Link 01 (0x4)", f"{XID}45, Ch 1 caused by previous Xid 145")
    assert [finding.severity for finding in found] == ["Info", "Info"]


SWITCH = "nvidia-nvswitch2: SXid (PCI:0000:c4:00.0): "
OFF_BUS_AT_PROBE = [
    f"NVRM: The NVIDIA GPU {GPU}.0",
    "NVRM: (PCI ID: 10de:2330) installed in this system has",
    "NVRM: fallen off the bus and is not responding to commands.",
]
INIT = [f"NVRM: GPU {GPU}.0: RmInitAdapter failed! (0x24:0x65:1000)", f"NVRM: GPU {GPU}.0: rm_init_adapter failed, d"]


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ([f"{SWITCH}22013, Non-fatal, Link 3 Minion"], "node/LinkError/22013 Info None"),
        ([f"{SWITCH}20034, Fatal, Link 3 LTSSM"], "node/LinkError/20034 Critical RebootNode"),
        ([f"{SWITCH}24007, Severity 1 Engine instance 3"], "node/LinkError/24007 Critical RebootNode"),
        ([f"{SWITCH}12020, Data {{0x1}}"], "node/LinkError/12020 Critical RebootNode"),
        ([f"NVRM: GPU at {GPU}.0 has fallen off the bus."], f"{GPU}/Lost/bus Critical RebootNode"),
        ([f"{XID}79, x", f"NVRM: GPU {GPU}.0: GPU has fallen off the bus."], f"{GPU}/Lost/79 Critical RebootNode"),
        (OFF_BUS_AT_PROBE, f"{GPU}/Lost/bus Critical RebootNode"),
        ([r"\x0a".join(OFF_BUS_AT_PROBE)], f"{GPU}/Lost/bus Critical RebootNode"),
        (["#012".join(OFF_BUS_AT_PROBE)], f"{GPU}/Lost/bus Critical RebootNode"),
        (INIT, f"{GPU}/InitFailed Critical RebootNode"),
        (INIT[1:], f"{GPU}/InitFailed Critical RebootNode"),
        (["NVRM: RmInitAdapter failed! (0x30:0xffff:9)"], "node/InitFailed Critical RebootNode"),
        (["NVRM: RmFetchGspRmImages: No firmware image found", *INIT], f"{GPU}/InitFailed/firmware Info Quarantine"),
        (
            [f"NVRM: Rate limiting GSP RPC error prints for GPU at PCI:{GPU} (printing 1 of every 30)."],
            f"{GPU}/GspTimeout/rate-limit Critical ResetGPU",
        ),
        ([MARKED], "node/ResetRequired/marked Critical ResetGPU"),
        (
            ["NVRM: nvGpuOps: uvm encountered global fatal error 0x60, requiring os reboot to recover."],
            "node/ResetRequired/uvm Critical RebootNode",
        ),
        (
            ["NVRM: GPU3 _kgspLog: GPU3 sanity check failed 0xf waiting for RPC response from GSP. Expected"],
            "node/GspTimeout/rpc Degraded ResetGPU",
        ),
        (["NVRM: GSP task watchdog timeout @ pc:0x1, task:3"], "node/GspTimeout/watchdog Critical ResetGPU"),
        (["NVRM: _kgspRpcRecvPoll: LibOS heartbeat timed out"], "node/GspTimeout/heartbeat Info None"),
        (["NVRM: knvlinkX: Getting peer2's postRxDetLinkMask failed!"], "node/LinkError/discovery Info None"),
        (dump(HUNG, DRIVER_FRAME), "node/Hung/hung-task Critical RebootNode"),
        (dump(HUNG, " uvm_x+0x1/0x2 [nvidia_uvm 0a1b2c]"), "node/Hung/hung-task Critical RebootNode"),
        (dump(HUNG, DRIVER_FRAME)[2:], "node/Hung/task-dump Info RebootNode"),
        ([LOCKUP, "RIP: 0010:_nv001kms+0x1/0x2 [nvidia_modeset]"], "node/Hung/soft-lockup Degraded RebootNode"),
    ],
)  # fmt: skip
def test_faults_without_an_xid(lines, expected):
    assert verdicts(feed(*lines)) == [expected]


@pytest.mark.parametrize(
    "lines",
    [
        [f"NVRM: GPU at PCI:{GPU}: GPU-11111111-2222", f"NVRM: GPU at {GPU}.0 has software scheduler ENABLED"],
        [f"NVRM: The NVIDIA GPU {GPU}.0 (PCI ID: 10de:1db4)", "NVRM: installed in this system is not supported"],
        ["NVRM: API mismatch: the client 'a' (pid 4)", "NVRM nvAssertFailedNoLog: Assertion failed: 0 @ x.c:1"],
        ["r8169 0000:02:00.0 eth0: RTL8125B, XID 641, IRQ 9"],
        [f'audit: type=1400 name="/tmp/{XID}79, x"'],
        [LOCKUP, "Modules linked in: nvidia_uvm(OE) nvidia(OE)", "Call Trace:", " do_exit+0x1/0x2"],
        dump(HUNG, " ? os_acquire_mutex+0x31/0x40 [nvidia]"),
        dump(HUNG, " nfs_wait_on_request+0x1/0x2 [nfs]", DRIVER_FRAME),
        [*dump(HUNG), DRIVER_FRAME],
        [HUNG, "Call Trace:", " schedule+0x1/0x2", "Call Trace:", DRIVER_FRAME],
        ["Call Trace:", " RmInitAdapter+0x10/0x20 [nvidia]"],
    ],
)
def test_lines_that_show_no_gpu_fault(lines):
    assert feed(*lines) == []


def test_an_echo_without_an_address_does_not_widen_the_repair():
    detector = LogDetector()
    detector.feed(f"{XID}119, {TIMEOUT}")
    assert detector.feed(MARKED) == []
    detector.forget()
    assert verdicts(detector.feed(MARKED)) == ["node/ResetRequired/marked Critical ResetGPU"]


def test_a_reloaded_driver_starts_afresh():
    found = feed(f"{XID}119, {TIMEOUT}", "NVRM: loading NVIDIA UNIX Open Kernel Module", MARKED)
    assert [finding.pci for finding in found] == [GPU, None]


def test_each_gpu_that_fails_to_start_is_named():
    assert [finding.pci for finding in feed(*INIT, INIT[1].replace("3b", "3c"))] == [GPU, "0000:3c:00"]


PIECES = [
    *(
        "\n",
        ", ",
        " ",
        "\\",
        "\x1b[2J",
        "[",
        "]",
        ":",
        "(",
        ")",
        "79",
        "0x0",
        "<9>",
        "[1.0] ",
        "kernel: ",
        "user:warn:",
    ),
    *("NVRM", "NVRM: ", "Xid (", "GPU ", "Fatal", " Fatal XC0 i0", "Nonfatal", "RST: Yes", "D-RST: Yes", " to 0x0 "),
    *(" <-- ", "--> ", " # ", "**", "`", "^", " !", "<b>"),
    *("name=", "Xid 79", "</TASK>", "Call Trace:", "a+0x1/0x1 [x]", "[nvidia]", "INFO: task ", "task:", "state:D"),
]
names = (st.lists(st.sampled_from(PIECES), min_size=1, max_size=6).map("".join) | st.text(min_size=1)).map(
    lambda name: name.encode(errors="replace").replace(b"\0", b"?")[:15].decode("latin-1")
)


def live(messages: list[str]) -> list[str]:
    """Through /dev/kmsg, which escapes them."""
    escaped = ("".join(c if " " <= c < "\x7f" and c != "\\" else f"\\x{ord(c):02x}" for c in text) for text in messages)
    return verdicts(feed(*escaped))


def from_file(messages: list[str], second_line_prefix: str) -> list[str]:
    """Through a saved log, where a newline in a name is a real one."""
    review = LogReview()
    for text in messages:
        for line in ("[   12.000001] " + text.replace("\n", "\n" + second_line_prefix)).split("\n"):
            review.feed(read_line(line))
    return verdicts([tally.finding for tally in review.finish().faults.values()])


def every_way(messages: list[str]) -> list[list[str]]:
    return [live(messages), *(from_file(messages, prefix) for prefix in ("", " " * 15, "[   12.000001] "))]


@pytest.mark.promise(10)
@seeded
@given(names, st.sampled_from(list(TEXTS)))
@example("a\n <-- b", (149, "NETIR_LINK_EVT  Fatal   XC0 i0 Link 02 (0x004001c6 0x0)"))
@example("a RST: Yes\n", (94, "Contained: SM (0x1). RST: No, D-RST: No"))
@example("\n" * 15, (149, "NETIR_LINK_EVT  Fatal   XC0 i0 Link 02 (0x004001c6 0x0)"))
def test_no_name_changes_the_verdict_on_an_xid(name, line):
    assert every_way([f"{XID}{line[0]}, pid=9, name={name}, {line[1]}"]) == [[f"{GPU}/{TEXTS[line]}"]] * 4


@seeded
@given(names)
@example("\nCall Trace:\n")
@example("\na+0x1/0x1 [x]\n")
def test_no_name_hides_or_forges_a_hung_task(name):
    header = HUNG.replace("trainer", name)
    assert every_way(dump(header, DRIVER_FRAME, name=name)) == [["node/Hung/hung-task Critical RebootNode"]] * 4
    assert every_way(dump(header, " do_exit+0x1/0x2", name=name)) == [[]] * 4


@seeded
@given(names, st.sampled_from([f"{XID}79, x", MARKED, OFF_BUS_AT_PROBE[2], "GPU has fallen off the bus", INIT[0]]))
@example("NVRM: ", MARKED)
def test_no_name_forges_a_fault_from_a_line_that_quotes_a_file(name, file):
    segfault = f"{name}[77]: segfault at 0 ip 0000000000401000 sp 00007ffc00000000 error 4 in {file}[400000+1000]"
    assert every_way([segfault, f"NVRM: API mismatch: the client '{name}' (pid 77)"]) == [[]] * 4


SHAPES = [XID, f"{XID}154, ", f"{XID}149, ", SWITCH, HUNG, LOCKUP, "NVRM: GPU ", '{"MESSAGE":', "6,1,2,-;", "9" * 5000]


@seeded
@given(st.lists(st.lists(st.sampled_from(PIECES + SHAPES) | st.text(), max_size=8).map("".join), max_size=6))
def test_no_input_crashes_the_parser_or_reaches_the_terminal(lines):
    review = LogReview()
    for line in lines:
        review.feed(read_line(line))
    for finding in [*feed(*lines), *(tally.finding for tally in review.finish().faults.values())]:
        for text in (finding.id, finding.message, finding.process or "", *finding.evidence):
            assert text.isprintable()
            assert len(text) <= 500


def test_memory_is_bounded_when_every_line_is_different():
    detector = LogDetector()

    def feed_all():
        for number in range(20_000):
            detector.feed(f"NVRM: Xid (PCI:{number:04x}:01:00): 119, {TIMEOUT}")

    assert peak_bytes(feed_all) < 500_000


def test_the_manual_has_the_current_xid_table():
    assert catalog.markdown_table() in (Path(__file__).parents[2] / "docs/reference/faults.md").read_text()


@pytest.mark.parametrize(
    ("architecture", "registers", "severity"),
    [
        ("Hopper", "0x800000, 0x0, 0x0, 0x0, 0x0, 0x0, 0x0", "Info"),
        ("Hopper", "0x40000001, 0x0, 0x0, 0x0, 0x24900000, 0x0, 0x0", "Info"),
        ("Hopper", "0x800100, 0x0, 0x0, 0x0, 0x0, 0x0, 0x0", "Critical"),
        ("Hopper", "0x800000, 0x0, 0x1, 0x0, 0x0, 0x0, 0x0", "Critical"),
        ("Hopper", "0x0, 0x0, 0x0, 0x0, 0x0, 0x0, 0x0", "Critical"),
        ("Hopper", "0x800000, 0x0", "Critical"),
        ("Ampere", "0x800000, 0x0, 0x0, 0x0, 0x0, 0x0, 0x0", "Critical"),
        (None, "0x800000, 0x0, 0x0, 0x0, 0x0, 0x0, 0x0", "Critical"),
    ],
)
def test_xid_74_is_harmless_only_with_hoppers_harmless_bits(architecture, registers, severity):
    detector = LogDetector({GPU: architecture} if architecture else None)
    (finding,) = detector.feed(f"{XID}74, pid=1, name=a, NVLink: fatal error detected on link 3({registers})")
    assert finding.severity == severity


@pytest.mark.parametrize("code", [167, 169, 173])
def test_a_fatal_code_for_which_nvidia_gives_no_action_is_degraded(code):
    (finding,) = feed(f"{XID}{code}, pid=1, name=a, text")
    assert (finding.severity, finding.remedy) == ("Degraded", "ResetGPU")
