"""Kernel lines that are a fault only when they keep coming, in the agent and in a saved log."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from gpumend.agent.checks.kernel_log import KernelLogRule, LogBatch
from gpumend.agent.faults import FaultTracker
from gpumend.detect.readings import KernelRecord
from gpumend.detect.rule import Context, GpuReset
from tests.offline.reading import review, summary, verdicts

START = datetime(2026, 12, 9, 23, 58, tzinfo=UTC)
MASK = "NVRM: knvlinkUpdatePostRxDetectLinkMask_IMPL: Failed to update Rx Detect Link mask!"
PEER = "NVRM: GPU2 knvlinkDiscoverPostRxDetLinks_GH100: Getting peer1's postRxDetLinkMask failed!"
SYNC = (
    "NVRM: x: Check failed: NVLink fabric state cached by the driver is out of sync [NV_ERR_FABRIC_STATE_OUT_OF_SYNC]"
)
STRAY, FLOOD = "Info None", "Degraded RebootNode"
DAY = 86400


def when(t):
    return START + timedelta(seconds=t)


FORMS = {
    "dmesg": lambda t, line: f"[{t + 100:12.6f}] {line}",
    "dmesg -T": lambda t, line: f"[{when(t):%a %b %e %T %Y}] {line}",
    "dmesg -H": lambda t, line: f"[{when(t):%b%e %H:%M}] NVRM: something else\n[  +0.000020] {line}",
    "kmsg": lambda t, line: f"4,7,{(t + 1500) * 10**6},-;{line}",
    "journal": lambda t, line: f"{when(t):%b %d %T} gpu-1 kernel: {line}",
    "syslog over many boots": lambda t, line: f"{when(t).isoformat()} gpu-1 kernel: [   31.000000] {line}",
    "unix time": lambda t, line: f"{when(t).timestamp():.6f} gpu-1 kernel: {line}",
    "journal's JSON": lambda t, line: json.dumps(
        {"__REALTIME_TIMESTAMP": f"{when(t).timestamp() * 1e6:.0f}", "MESSAGE": line}
    ),
    "Loki": lambda t, line: f'{when(t).isoformat()} {{node="gpu-1"}} {line}',
    "collector": lambda t, line: json.dumps({"message": line, "timestamp": int(when(t).timestamp() * 1000)}),
}


def live(timed_lines, rule=None):
    """The agent's faults. Each line comes in a batch of its own."""
    rule, faults = rule or KernelLogRule(60), FaultTracker("boot")
    for number, (t, line) in enumerate(timed_lines):
        for finding in rule.judge(LogBatch([KernelRecord(number, t, line)]), Context(t)).findings:
            faults.logged(finding, when(t), check="kernel-log", stale=False)
    return [f"{fault.id} {fault.severity} {fault.remedy}" for fault in faults.current()]


def saved(timed_lines, form="dmesg"):
    return "".join(FORMS[form](t, line) + "\n" for t, line in timed_lines)


def repeated(lines, times):
    return [(t, line) for t in times for line in lines]


@pytest.mark.parametrize(
    ("lines", "code"), [([MASK, PEER], "discovery"), ([MASK], "discovery"), ([SYNC], "fabric-sync")]
)
@pytest.mark.parametrize(
    ("times", "verdict"),
    [
        ([0], STRAY),
        ([0] * 8, STRAY),
        (range(0, 15 * DAY, DAY), STRAY),
        (range(0, 15 * 600, 600), STRAY),
        (range(0, 40, 4), FLOOD),
        ([0] * 8 + [900] * 8, FLOOD),
        ([*range(0, 40, 4), DAY], FLOOD),
    ],
)
def test_stray_nvlink_lines_reboot_nothing_and_a_flood_does(lines, code, times, verdict):
    log, expected = repeated(lines, times), [f"node/LinkError/{code} {verdict}"]
    assert live(log) == expected
    assert {form: summary(review(saved(log, form))) for form in FORMS} == dict.fromkeys(FORMS, expected)
    assert verdicts(saved(log[::-1])) == expected


def test_without_times_the_number_of_lines_decides():
    assert verdicts(f"{PEER}\n" * 9) == [f"node/LinkError/discovery {STRAY}"]
    assert verdicts(f"{PEER}\n" * 10) == [f"node/LinkError/discovery {FLOOD}"]


def test_folded_repeats_count():
    folded = saved([(0, SYNC), (1, f"message repeated 40 times: [ {SYNC}]")], "journal")
    assert verdicts(folded) == [f"node/LinkError/fabric-sync {FLOOD}"]


def test_lines_before_a_reset_or_a_new_driver_do_not_add_to_later_ones():
    rule = KernelLogRule(60)
    rule.was_reset(GpuReset([], 29, 0))
    assert live(repeated([PEER], range(31)), rule) == [f"node/LinkError/discovery {STRAY}"]
    two_loads = repeated(["NVRM: loading NVIDIA UNIX Open Kernel Module", *[PEER] * 8], [0, 60])
    assert verdicts(saved(two_loads)) == [f"node/LinkError/discovery {STRAY}"]


def lockup(seconds, frames, cpu=3):
    return [f"watchdog: BUG: soft lockup - CPU#{cpu} stuck for {seconds}s! [ksoftirqd/3:29]", *frames]


BELOW = ["Call Trace:", " <IRQ>", " napi_gro_receive+0x1/0x2", " mlx5e_handle_rx_cqe_mpwrq+0x1/0x2 [mlx5_core]"]
INSIDE = ["RIP: 0010:mlx5e_poll_tx_cq+0x1/0x2 [mlx5_core]"]
SENDING = ["RIP: 0010:mlx5e_sq_xmit_wqe+0x1/0x2 [mlx5_core]"]


@pytest.mark.parametrize("frames", [BELOW, INSIDE, SENDING])
def test_a_soft_lockup_in_the_packet_path_is_a_fault_once_it_lasts(frames):
    for log, verdict in (
        (repeated(lockup(26, frames), [0]), STRAY),
        (repeated(lockup(26, frames), range(0, 6000, 600)), STRAY),
        ([(0, line) for cpu in range(8) for line in lockup(26, frames, cpu)], STRAY),
        (repeated(lockup(26, frames), [0]) + repeated(lockup(130, frames), [104]), FLOOD),
        (repeated(lockup(300_000, frames), [0]), FLOOD),
        (repeated(lockup(22, frames), range(0, 140, 28)), FLOOD),
    ):
        assert live(log) == verdicts(saved(log)) == [f"node/Hung/nic-soft-lockup {verdict}"]


def test_other_stalls_in_the_nic_driver():
    stall = repeated(["rcu: INFO: rcu_sched self-detected stall on CPU", *BELOW], [0])
    assert live(stall) == [f"node/Hung/nic-rcu-stall {STRAY}"]
    command = repeated(lockup(26, ["RIP: 0010:mlx5_cmd_exec+0x1/0x2 [mlx5_core]"]), [0])
    assert live(command) == [f"node/Hung/nic-soft-lockup {FLOOD}"]
