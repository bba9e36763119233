"""The order of a reboot's steps, and the guard on all real effects. `make test-node` reboots for real."""

import asyncio
import os
from pathlib import Path

import pytest

from gpumend.api.vocabulary import OrderAction
from gpumend.node.actions import host_side
from gpumend.node.actions.effects import CommandOutput, HostEffects, Refused
from gpumend.node.host import ActionResult
from gpumend.node.real import FORCE_REBOOT_AFTER, RealHost
from tests.node.machine import Machine


@pytest.fixture
def machine(tmp_path) -> Machine:
    machine = Machine(tmp_path)
    machine.write("usr/bin/systemctl")
    return machine


def reboot(machine: Machine, **options) -> ActionResult:
    return asyncio.run(machine.host(**options).reboot("Xid 119"))


@pytest.mark.promise(9)
def test_the_reason_is_logged_and_the_fallback_armed_before_the_command(machine):
    assert not machine.host().reboot_begun()
    assert reboot(machine).ok
    assert machine.effects.done == ["log rebooting this node: Xid 119", "arm 600", "/usr/bin/systemctl reboot"]


def test_a_restarted_agent_knows_of_the_reboot_and_the_next_boot_does_not(machine):
    reboot(machine)
    assert machine.host().reboot_begun()
    assert reboot(machine).ok and len(machine.effects.done) == 3
    machine.write("proc/sys/kernel/random/boot_id", "boot-2\n")
    assert not machine.host().reboot_begun()


def test_the_command_can_be_replaced(machine):
    machine.link("sbin/shutdown", "/usr/bin/systemctl")
    assert reboot(machine, reboot_command=["shutdown", "-r", "+1"]).ok
    assert machine.effects.done[-1] == "/sbin/shutdown -r +1"


def test_a_misspelt_command_reboots_nothing(machine):
    assert reboot(machine, reboot_command=["/sbin/shutdwn"]) == ActionResult(
        False, "the host has no program /sbin/shutdwn"
    )
    assert machine.effects.done == []


def test_a_host_without_programs_gets_the_forced_reboot_at_once(tmp_path):
    machine = Machine(tmp_path)
    assert reboot(machine).ok and machine.effects.done[1:] == ["arm 5"]


@pytest.mark.parametrize(
    "ending", [CommandOutput(1, "Failed to connect to bus"), CommandOutput(None), CommandOutput(-15)]
)
def test_once_armed_the_reboot_is_under_way_whatever_the_command_does(machine, ending):
    machine.effects.reboot_command_ends = ending
    result = reboot(machine)
    assert result.ok and "forced reboot follows in 10m" in result.message and ending.output in result.message


@pytest.mark.parametrize("switched_off", [True, False])
def test_without_a_fallback_the_command_decides(machine, monkeypatch, switched_off):
    monkeypatch.setenv(FORCE_REBOOT_AFTER, "never" if switched_off else "1m")
    machine.effects.can_arm = switched_off
    machine.effects.reboot_command_ends = CommandOutput(1, "no")
    assert not reboot(machine).ok and not machine.host().reboot_begun()
    machine.effects.reboot_command_ends = CommandOutput(0)
    assert reboot(machine).ok and machine.host().reboot_begun()
    assert not any(line.startswith("arm") for line in machine.effects.done)


def test_an_action_that_is_not_allowed_is_refused(machine):
    host = RealHost(machine.root, allowed=frozenset({OrderAction.VERIFY}))
    assert asyncio.run(host.reboot("")) == ActionResult(False, "RebootNode is not among the chart's agent.actions")
    assert asyncio.run(host.reset([])) == ActionResult(False, "ResetGPU is not among the chart's agent.actions")


def test_outside_a_pod_even_an_allowed_action_is_refused(machine):
    effects = HostEffects(machine.root, frozenset(OrderAction))
    assert all(effects.refusal(action) for action in OrderAction)
    with pytest.raises(Refused):
        asyncio.run(effects.run(OrderAction.RESET_GPU, ["/no/such/program"], seconds=1))


def test_a_token_alone_does_not_make_a_pod(machine, monkeypatch):
    machine.write("token")
    monkeypatch.setattr(host_side, "_TOKEN", str(machine.root / "token"))
    for root in (Path(os.sep), machine.root):
        assert host_side.why_not_in_pod(str(root)) not in (None, "the agent does not run in a pod")
