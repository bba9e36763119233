"""Kernel lines of the PCI core, the IOMMU, NICs and host memory, and dumps of crashes."""

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from gpumend.detect.kernel import LogDetector
from tests.detect.test_kernel import GPU, XID, every_way, feed, names, seeded, verdicts
from tests.memory import peak_bytes

LOST = f"{XID}79, GPU has fallen off the bus."
STATUS = "NVRM: nvCheckOkFailedNoLog: Check failed: GPU lost from the bus [NV_ERR_GPU_IS_LOST] (0x0000000F) from x"
PORT, CARD, NIC = "pcieport 0000:3a:01.1: ", f"nvidia {GPU}.0: ", "mlx5_core 0000:5c:00.1: "
UNCORRECTED = CARD + "PCIe Bus Error: severity=Uncorrected ({}), type=Transaction Layer"
NO_HANDLER = CARD + "AER: can't recover (no error_detected callback)"
INACCESSIBLE = f"{GPU}.0: Unable to change power state from D3hot to D0, device inaccessible"
LISTED = f"pci {GPU}.0: [{{}}] type 00 class 0x{{}}".format
COMPROMISED = NIC + "poll_health:839:(pid 0): device's health compromised - reached miss count"
HALTED = NIC + "print_health_info:423:(pid 0): synd 0x8: unrecoverable hardware error"
OOPS, FRAME = "Oops: 0002 [#1] PREEMPT SMP NOPTI", " uvm_release+0x10/0x90 [nvidia_uvm]"
DMAR = "DMAR: [DMA Write NO_PASID] Request device [3b:00.0] fault addr 0x1000 [fault reason 0x05]"

REBOOT = "Critical RebootNode"
PCIE, PCIE_INFO = f"{GPU}/Lost/pcie {REBOOT}", f"{GPU}/LinkError/pcie-uncorrected Info None"
NIC_INFO, NIC_DEAD = "0000:5c:00.1/Hung/nic-firmware Info None", f"0000:5c:00.1/Hung/nic-firmware {REBOOT}"
DIMM, IOMMU = "node/MemoryError/host-uncorrected Degraded Quarantine", f"{GPU}/Other/iommu Info None"

# The lines, the agent's findings, and the verdict on a saved log where that differs.
CASES = {
    "status": ([STATUS], [f"node/Lost/status {REBOOT}"]),
    "rpc status": (
        ["NVRM: _x: rpcSendMessage failed with status 0x0000000f for fn 10!"],
        [f"node/Lost/status {REBOOT}"],
    ),
    "another status": (["NVRM: _x: rpcSendMessage failed with status 0x0000001f for fn 10!"], []),
    "status in a condition": (["NVRM: x: Assertion failed: (s == NV_OK) || (s == NV_ERR_GPU_IS_LOST) @ a.c:1"], []),
    "status as an echo": ([LOST, STATUS], [f"{GPU}/Lost/79 {REBOOT}"]),
    "display status": (
        ["nvidia-modeset: ERROR: GPU:0: Failed to query display engine channel state: 0x0000c57d:0:0:0x0000000f"],
        [f"node/Lost/status {REBOOT}"],
    ),
    "removed": (
        [f"NVRM: Attempting to remove device {GPU}.0 with non-zero usage count!"],
        [f"{GPU}/Lost/removed {REBOOT}"],
    ),
    "no recovery": (
        [UNCORRECTED.format("Non-Fatal"), NO_HANDLER, PORT + "AER: device recovery failed"],
        [PCIE_INFO, PCIE],
    ),
    "outcome only": ([UNCORRECTED.format("Non-Fatal"), PORT + "AER: Device recovery failed"], [PCIE_INFO, PCIE]),
    "recovered": ([UNCORRECTED.format("Fatal"), PORT + "AER: device recovery successful"], [PCIE_INFO]),
    "no outcome": ([UNCORRECTED.format("Fatal")], [PCIE_INFO], [PCIE_INFO, PCIE]),
    "refused request": ([UNCORRECTED.format("Non-Fatal"), CARD + "   [20] UnsupReq (First)", NO_HANDLER], [PCIE_INFO]),
    "a disk's error": ([NO_HANDLER.replace("nvidia", "nvme"), PORT + "AER: device recovery failed"], []),
    "corrected": ([CARD + "PCIe Bus Error: severity=Corrected, type=x"], [f"{GPU}/LinkError/pcie-corrected Info None"]),
    "inaccessible": ([f"nvidia {INACCESSIBLE}"], [f"{GPU}/Lost/inaccessible {REBOOT}"]),
    "a guest's GPU": (
        [LISTED("10de:20b2", "030200"), f"vfio-pci {INACCESSIBLE}"],
        [f"{GPU}/Lost/inaccessible {REBOOT}"],
    ),
    "a guest's disk": ([LISTED("144d:a80a", "010802"), f"vfio-pci {INACCESSIBLE}"], []),
    "a guest's device": ([f"vfio-pci {INACCESSIBLE}"], [], [f"{GPU}.0/Lost/inaccessible Degraded RebootNode"]),
    "no BAR": (
        [f"NVRM: BAR0 is 0M @ 0x0 (PCI:{GPU}.0)", f"nvidia: probe of {GPU}.0 failed with error -1"],
        [f"{GPU}/InitFailed/bar Degraded Quarantine"],
    ),
    "not bound": (
        [CARD + "probe with driver nvidia failed with error -1"],
        [f"{GPU}/InitFailed/probe Info Quarantine"],
    ),
    "a virtual GPU": ([f"nvidia: probe of {GPU}.4 failed with error -1"], []),
    "AMD IOMMU": ([CARD + "AMD-Vi: Event logged [IO_PAGE_FAULT domain=0x000c address=0x0 flags=0x0]"], [IOMMU]),
    "Intel IOMMU": ([CARD + "enabling device", DMAR], [IOMMU]),
    "IOMMU before the driver": ([DMAR, CARD + "enabling device"], [], [IOMMU]),
    "IOMMU of another device": ([DMAR], []),
    "NIC without an outcome": ([COMPROMISED], [NIC_INFO], [NIC_DEAD]),
    "NIC halted": ([COMPROMISED, HALTED], [NIC_INFO, NIC_DEAD], [NIC_DEAD]),
    "NIC given up": ([NIC + "mlx5_health_try_recover:1:(pid 9): health recovery failed"], [NIC_DEAD]),
    "NIC recovered": (
        [COMPROMISED, HALTED, NIC + "health recovery succeeded"],
        [NIC_INFO, NIC_DEAD, NIC_INFO],
        [NIC_INFO],
    ),
    "NIC's virtual function": (
        ["mlx5_core 0000:5c:01.2: health recovery failed"],
        ["0000:5c:01.2/Hung/nic-firmware Info None"],
    ),
    "NIC's cable": ([NIC + "Port module event: module 0, Cable unplugged"], []),
    "EFA": (
        ["efa 0000:10:1b.0 rdmap16s27: Admin queue is closed"],
        ["0000:10:1b.0/Hung/nic-firmware Info None"],
        [f"0000:10:1b.0/Hung/nic-firmware {REBOOT}"],
    ),
    "EDAC": (["EDAC MC1: 1 UE memory scrubbing error on CPU_SrcID#0_Chan#1 (channel:1 page:0x10)"], [DIMM]),
    "EDAC corrected": (
        ["EDAC MC1: 3 CE on mc#1csrow#0 (csrow:0 page:0x1)"],
        ["node/MemoryError/host-corrected Info None"],
    ),
    "EDAC confused": (["EDAC MC0: 1 UE UE overwrote CE on any memory ( page:0x0 offset:0x0)"], []),
    "machine check": (["mce: Uncorrected hardware memory error in user-access at 7f00"], [DIMM]),
    "APEI": (
        ["{2}[Hardware Error]: event severity: recoverable", "{2}[Hardware Error]:   section_type: memory error"],
        [DIMM],
    ),
    "last boot": (["[Hardware Error]: event severity: fatal", "[Hardware Error]:   section_type: memory error"], []),
    "oops": ([OOPS, "RIP: 0010:kfree+0x1/0x2", "Call Trace:", FRAME], [f"node/Other/oops {REBOOT}"]),
    "arm oops": (["Internal error: Oops: 96000004 [#1] SMP", f"pc :{FRAME}"], [f"node/Other/oops {REBOOT}"]),
    "kernel BUG": (["kernel BUG at mm/slub.c:1!", "Call Trace:", FRAME], [f"node/Other/oops {REBOOT}"]),
    "panic": (["Kernel panic - not syncing: corrupted stack", "Call Trace:", FRAME], [f"node/Other/panic {REBOOT}"]),
    "panic from outside": (["Kernel panic - not syncing: NMI: Not continuing", "Call Trace:", FRAME], []),
    "hard lockup": (
        ["NMI watchdog: Watchdog detected hard LOCKUP on cpu 3", f"RIP: 0010:{FRAME[1:]}"],
        [f"node/Hung/hard-lockup {REBOOT}"],
    ),
    "NIC oops": ([OOPS, "RIP: 0010:mlx5_cmd_comp+0x1/0x2 [mlx5_core]"], [f"node/Other/nic-oops {REBOOT}"]),
    "oops on a packet": ([OOPS, "Call Trace:", " tcp_v4_rcv+0x1/0x2", " mlx5e_napi_poll+0x1/0x2 [mlx5_core]"], []),
    "oops elsewhere": ([OOPS, "RIP: 0010:zfs_write+0x1/0x2 [zfs]", "Call Trace:", FRAME], []),
    "oops in an interrupt": ([OOPS, "Call Trace:", " <IRQ>", " call_timer_fn+0x1/0x2", " </IRQ>", FRAME], []),
    "sanitizer": ([OOPS, "UBSAN: array-index-out-of-bounds in uvm.c:1:2", "Call Trace:", FRAME], []),
    "warning": ([OOPS, "WARNING: CPU: 1 PID: 2 at nv.c:3 x+0x1/0x2 [nvidia]", f"RIP: 0010:{FRAME[1:]}"], []),
}


@pytest.mark.parametrize("case", CASES)
def test_what_the_agent_finds(case):
    lines, expected = CASES[case][:2]
    assert verdicts(feed(*lines)) == expected


def test_a_program_is_not_blamed_on_a_gpu_that_is_lost():
    fault = f"{XID}31, pid=8, name=trainer, Ch 00000010"
    detector = LogDetector()
    detector.feed(NO_HANDLER)
    [symptom], [elsewhere] = detector.feed(fault), detector.feed(fault.replace("3b", "3c"))
    assert (symptom.kind, symptom.remedy, symptom.process) == ("Other", "None", None)
    assert (elsewhere.kind, elsewhere.process) == ("ApplicationError", "trainer")
    detector.forget()
    assert detector.feed(fault)[0].kind == "ApplicationError"


def test_a_nic_fault_names_its_device_and_is_taken_back_on_recovery():
    *_, dead, recovery = feed(*CASES["NIC recovered"][0])
    assert (dead.component, dead.device, dead.pci) == ("NIC", "0000:5c:00.1", None)
    assert (recovery.recovered, recovery.id) == (True, dead.id)


def test_only_the_nics_that_jobs_use_can_reboot_a_node():
    [line] = CASES["NIC given up"][0]
    assert verdicts(LogDetector(nics={"0000:5c:00.1"}).feed(line)) == [NIC_DEAD]
    assert verdicts(LogDetector(nics={"0000:9c:00.0"}).feed(line)) == [NIC_INFO]


SERIOUS = [line for lines, live, *_ in CASES.values() if any("Info" not in each for each in live) for line in lines]
# The most that a name can hold of each line is its start, with or without a newline before it.
starts = st.builds(lambda lead, line: (lead + line)[:15], st.sampled_from(["", "\n"]), st.sampled_from(SERIOUS))


@seeded
@given(names | starts, st.sampled_from(SERIOUS))
@example("Oops: 0002 [#1]", OOPS)
def test_no_name_forges_a_fault(name, file):
    segfault = f"{name}[77]: segfault at 0 ip 0000000000401000 sp 00007ffc00000000 error 4 in {file}[400000+1000]"
    out_of_memory = [f"{name} invoked oom-killer: gfp_mask=0xcc0", "Call Trace:", FRAME]
    assert every_way([segfault, *out_of_memory]) == [[]] * 4


@seeded
@given(names | st.sampled_from(["\n</IRQ>\n", "\n---[ end trace", "\nWARNING: CPU: ", "\nUBSAN: a in b\n"]))
def test_no_name_hides_an_oops(name):
    lines = [OOPS, f"CPU: 1 PID: 7 Comm: {name} Tainted: P OE 6.8.0", "Call Trace:", " kfree+0x1/0x2", FRAME]
    assert every_way(lines) == [[f"node/Other/oops {REBOOT}"]] * 4


def test_memory_is_bounded_when_every_device_is_different():
    detector = LogDetector()
    shapes = [UNCORRECTED.format("Fatal"), COMPROMISED, f"vfio-pci {INACCESSIBLE}", *CASES["no BAR"][0]]

    def feed_all():
        for number in range(4000):
            for shape in shapes:
                detector.feed(shape.replace("0000:", f"{number:04x}:"))

    assert peak_bytes(feed_all) < 1_000_000
