"""A short soak, and proof that each of the checker's checks can fail."""

import asyncio
import copy
from dataclasses import replace

import pytest

from gpumend.sandbox.hardware import Tenant
from tests.soak import checker
from tests.soak.driver import Soak


@pytest.fixture(scope="module")
def run():
    soak = Soak(nodes=8, faults=16, seed=1, kill_every=12)
    run = asyncio.run(soak.run())
    assert soak.tally["faults"] == 16 and soak.tracebacks == 0
    return run


def test_no_promise_is_broken(run):
    assert checker.violations(run) == {}


def last(run, plural, wanted=lambda _: True):
    return [body for _, _, body in run.in_order(plural) if wanted(body)][-1]


def a_reset(run):
    node, reset = next((node, action) for node, action in run.actions() if action.what == "reset")
    return run.hardware[node], reset


def work_under_a_reset(run):
    history, reset = a_reset(run)
    history[history.index(reset)] = replace(reset, tenants=(Tenant("team/job", "uid", reset.gpus),))


def a_deleted_pod(run):
    for _, _, pod in run.in_order("pods"):
        pod["status"]["conditions"] = []


def repeated_resets(run):
    history, reset = a_reset(run)
    history[history.index(reset) : history.index(reset)] = [reset] * 4


def a_label_left_behind(run):
    last(run, "nodes")["metadata"]["labels"]["nvidia.com/gpu.deploy.device-plugin"] = "false"


def a_smaller_budget(run):
    run.max_repairing = 1


def a_needless_reboot(run):
    history, reset = a_reset(run)
    history.append(replace(reset, what="reboot", gpus=()))


def an_endless_repair(run):
    last(run, "gpuremediations")["status"]["phase"] = "Waiting"


@pytest.mark.parametrize(
    ("plant", "check"),
    [
        (work_under_a_reset, checker.no_step_under_running_work),
        (a_deleted_pod, checker.pods_leave_only_by_eviction),
        (repeated_resets, checker.orders_run_once_in_their_boot_on_a_held_node),
        (repeated_resets, checker.no_loops),
        (a_label_left_behind, checker.only_our_own_changes_are_undone),
        (a_smaller_budget, checker.budgets_hold),
        (a_needless_reboot, checker.no_reboot_of_a_healthy_node),
        (an_endless_repair, checker.no_node_is_left_behind),
    ],
    ids=lambda function: function.__name__,
)
def test_a_planted_violation_is_caught(run, plant, check):
    doctored = copy.deepcopy(run)
    plant(doctored)
    assert check.__name__ in checker.violations(doctored)
