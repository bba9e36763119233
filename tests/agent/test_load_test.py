"""A Verify order with a load test, on a simulated machine."""

import asyncio
from dataclasses import replace

import pytest

from gpumend.agent.intervals import Intervals
from gpumend.agent.monitor import HostMonitor
from gpumend.api.health import AgentStatus, GpuHealth, HealthStatus, Order
from gpumend.api.load import LoadOrder, Speeds
from gpumend.detect.readings import Usage
from gpumend.observe.metrics.agent_metrics import AgentMetrics
from gpumend.sandbox.hardware import LoadTrouble, Machine, Tenant, Throttle
from tests.agent.orders import carry_out
from tests.sandbox.controls import set_mig

FIRST, SECOND, THIRD = "0000:07:00", "0000:17:00", "0000:27:00"
WRONG = f"{SECOND}/Other/wrong-result"
ONCE = f"{SECOND}/Other/unconfirmed-wrong-result"
SLOW = f"{SECOND}/Slowdown/slow-under-load"
HOT = f"{SECOND}/Slowdown/thermal-slowdown"
LOAD = LoadOrder(seconds=60)


class Node(Machine):
    def __init__(self, gpus=3, **options):
        self.t = 1000
        super().__init__(gpus)
        self.load_seconds, self.order_stands = 0, True
        self.start_agent(HealthStatus(), **options)

    def uptime(self):
        return self.t

    def start_agent(self, stored, **options):
        self.monitor = HostMonitor(self, Intervals(), stored, lambda: None, lost=False, **options)

    def restart(self, *, reboot=False):
        status = HealthStatus(
            boot_id=self.boot_id(),
            agent=AgentStatus(),
            gpus=self.monitor.inventory.gpus,
            faults=self.monitor.faults.current(),
            checks=self.monitor.check_statuses,
        )
        if reboot:
            self.boot()
        self.start_agent(HealthStatus.model_validate(status.wire()))

    def work(self, *gpus, **fields):
        self.tenants["job"] = Tenant("team/job", "job", gpus, **fields)

    async def watch(self, seconds):
        for _ in range(seconds // 30):
            self.t += 30
            await self.monitor.probe()

    def after(self, seconds=30):
        asyncio.run(self.watch(seconds))
        return self.faults

    @property
    def faults(self):
        return [fault.id for fault in self.monitor.faults.current()]

    @property
    def results(self):
        return [gpu.load_test for gpu in self.monitor.inventory.gpus]

    @property
    def outcomes(self):
        return [result and result.outcome for result in self.results]

    @property
    def runs(self):
        return [event for event in self.history if event.what == "load-test"]

    def verify(self, load=LOAD, meanwhile=None, **fields):
        """`meanwhile` is called, and awaited if it can be, during a load that lasts until it is ended."""
        order = Order(id="1", action="Verify", boot_id=self.boot_id(), load=load, **fields)

        async def run():
            self.load_seconds = 3600 if meanwhile else 0
            verifying = asyncio.create_task(carry_out(order, self, self.monitor, 0.01, lambda: not self.order_stands))
            async with asyncio.timeout(30):
                while meanwhile and not self.under_load:
                    await asyncio.sleep(0.01)
                if meanwhile and asyncio.iscoroutine(doing := meanwhile()):
                    await doing
                return await verifying

        return asyncio.run(run())


def ending(answer):
    return answer.state, answer.reason


def test_a_healthy_node_passes_in_one_run_and_only_an_order_with_load_loads_it():
    node = Node()
    assert (node.verify(load=None, checks=["load-test"]).state, node.runs) == ("Succeeded", [])
    answer = node.verify()
    assert answer.state == "Succeeded" and "the load test passed on 3 GPU(s)" in answer.message
    assert [(run.gpus, run.reason, run.tenants) for run in node.runs] == [((FIRST, SECOND, THIRD), "60s", ())]
    assert (node.outcomes, node.faults) == (["Passed"] * 3, [])
    assert node.results[0].passed_at == node.results[0].time and node.results[0].speeds.tensor_tflops == 600


def test_only_the_orders_gpus_are_loaded_and_for_no_longer_than_an_hour():
    node = Node()
    assert node.verify(LoadOrder(seconds=1e9), gpus=[SECOND]).state == "Succeeded"
    assert (node.outcomes, node.runs[0].reason) == ([None, "Passed", None], "3600s")


def test_a_node_that_fails_the_usual_checks_is_not_loaded():
    node = Node()
    node.after()
    node.gpus.pop()
    assert (node.verify().state, node.runs) == ("Failed", [])


def test_a_wrong_result_outlasts_everything_but_a_new_baseline():
    node = Node()
    node.spoil_load(1, LoadTrouble.MISCALCULATES)
    answer = node.verify()
    assert answer.state == "Failed" and SECOND in answer.message and "SM 17" in answer.message
    assert (node.outcomes, len(node.runs)) == (["Passed", "WrongResult", "Passed"], 2)
    (fault,) = node.monitor.faults.current()
    assert (fault.id, fault.severity, fault.remedy) == (WRONG, "Critical", "Quarantine")
    assert (fault.check, fault.source, fault.preexisting) == ("load-test", "Probe", None) and "SM 17" in fault.message

    node.spoil_load(1, None)
    node.monitor.was_reset([])
    node.restart()
    node.restart(reboot=True)
    assert node.verify(checks=["load-test"], vouched=True).state == "Failed"
    assert node.outcomes == ["Passed"] * 3
    assert node.verify(load=None, checks=["load-test"]).state == "Failed"
    assert [(each.key, each.boot_id) for each in node.monitor.faults.current()] == [(fault.key, node.boot_id())]
    node.work(FIRST)
    assert node.verify(checks=["load-test"]).state == "Failed"
    node.tenants.clear()
    assert (node.verify(checks=["load-test"], new_baseline=True).state, node.faults) == ("Succeeded", [])


@pytest.mark.parametrize("trouble", [LoadTrouble.MISCALCULATES, LoadTrouble.SLOW])
@pytest.mark.parametrize("restart", [False, True])
def test_a_forced_release_ends_the_episode_and_hides_no_later_one(trouble, restart):
    node = Node()
    node.spoil_load(1, trouble)
    node.verify()
    released = node.monitor.faults.current()
    if restart:
        node.restart()
    node.monitor.was_released(released)
    assert node.after() == []
    assert node.verify().state == "Failed"
    node.monitor.was_released(released)
    assert node.after() == [released[0].id]


def test_results_and_faults_follow_the_card_and_not_the_slot():
    node = Node()
    node.spoil_load(1, LoadTrouble.MISCALCULATES)
    node.verify()
    bad, good = node.gpus[1], node.gpus[2]
    node.gpus.remove(bad)  # It is late after a boot.
    node.restart(reboot=True)
    assert WRONG in node.after()
    node.gpus.insert(1, bad)
    bad.uuid, good.uuid = good.uuid, bad.uuid
    node.restart(reboot=True)
    assert (node.after(), node.outcomes) == ([f"{THIRD}/Other/wrong-result"], ["Passed", "Passed", "WrongResult"])
    good.uuid = "GPU-0123abcd-new"
    node.restart(reboot=True)
    assert (node.after(), node.outcomes) == ([], ["Passed", "Passed", None])


def test_one_mismatch_is_no_pass_and_is_remembered_until_another_confirms_it():
    node = Node()
    node.spoil_load(1, LoadTrouble.MISCALCULATES, runs=1)
    answer = node.verify()
    assert ending(answer) == ("Inconclusive", "LoadTest") and "SM 17" in answer.message
    assert [(fault.id, fault.severity) for fault in node.monitor.faults.current()] == [(ONCE, "Info")]
    node.restart(reboot=True)
    assert (node.verify(checks=["load-test"], vouched=True).state, node.faults) == ("Succeeded", [ONCE])
    node.spoil_load(1, LoadTrouble.MISCALCULATES, runs=1)
    assert (node.verify().state, node.faults) == ("Failed", [WRONG])


def test_a_slow_card_is_degraded_until_it_passes():
    node = Node()
    node.spoil_load(1, LoadTrouble.SLOW)
    assert node.verify().state == "Failed"
    (fault,) = node.monitor.faults.current()
    assert (fault.id, fault.severity, fault.remedy, fault.needs_load) == (SLOW, "Degraded", "Quarantine", True)
    node.restart(reboot=True)
    assert node.verify(load=None, checks=["load-test"]).state == "Failed"
    node.spoil_load(1, LoadTrouble.INCONCLUSIVE)
    assert (node.verify(checks=["load-test"]).state, node.faults) == ("Inconclusive", [SLOW])
    node.spoil_load(1, LoadTrouble.SLOW, runs=1)
    assert (node.verify(checks=["load-test"]).state, node.faults) == ("Succeeded", [])


def test_a_card_that_is_vouched_for_is_no_longer_held_against_its_past():
    node = Node(1)
    node.verify()
    passed_at = node.results[0].passed_at
    node.restart(reboot=True)
    node.spoil_load(0, LoadTrouble.SLOW)
    assert "600 at this card's best" in node.verify().message and node.results[0].passed_at == passed_at
    assert (node.verify(load=None, checks=["load-test"], vouched=True).state, node.faults) == ("Succeeded", [])
    assert node.verify().state == "Succeeded"
    usual = {node.gpus[0].model: Speeds(tensor_tflops=610)}
    assert "610 on other nodes" in node.verify(LoadOrder(seconds=5, usual_speeds=usual)).message


def test_a_card_that_breaks_fails_the_order_and_raises_no_fault():
    node = Node()
    node.spoil_load(1, LoadTrouble.BREAKS)
    assert (node.verify().state, node.outcomes[1], node.faults, len(node.runs)) == ("Failed", "Failed", [], 1)


@pytest.mark.parametrize(("cured", "state", "faults"), [(True, "Succeeded", []), (False, "Failed", [HOT])])
def test_the_load_test_decides_whether_a_hot_card_is_cured(cured, state, faults):
    node = Node()
    node.work(FIRST, SECOND, THIRD)
    node.throttle_gpu(1)
    assert node.after(420) == [HOT]
    node.tenants.clear()
    if cured:
        node.throttle_gpu(1, None)
    assert (node.verify(gpus=[FIRST], checks=["slowdown"]).state, node.faults) == ("Failed", [HOT])
    assert (node.verify(checks=["slowdown"]).state, node.faults) == (state, faults)


def test_a_load_test_that_gives_way_does_not_hide_a_brake_that_is_still_on():
    node = Node()
    node.throttle_gpu(1, Throttle.POWER_BRAKE)
    assert node.after(420)
    node.work(FIRST)
    assert ending(node.verify(checks=["slowdown"])) == ("Inconclusive", "WorkloadPresent")
    assert node.verify(checks=["slowdown"], vouched=True).state == "Failed"


def test_mig_is_unsupported_unless_another_try_may_tell_more():
    node = Node()
    set_mig(node, 0)
    assert ending(node.verify()) == ("Inconclusive", "LoadTestUnsupported")
    assert node.outcomes == ["Inconclusive", "Passed", "Passed"]
    node.spoil_load(1, LoadTrouble.INCONCLUSIVE)
    assert (ending(node.verify()), node.faults) == (("Inconclusive", "LoadTest"), [])


def test_switched_off_it_never_runs():
    node = Node(off=["load-test"])
    assert (ending(node.verify()), node.runs) == (("Inconclusive", "LoadTestUnsupported"), [])


def test_a_test_that_crashes_is_inconclusive():
    node = Node()

    async def crash(gpus, seconds):
        raise ValueError("a bug")

    node.load_test = crash
    assert (ending(node.verify()), node.outcomes) == (("Inconclusive", "LoadTest"), ["Inconclusive"] * 3)


def test_it_does_not_begin_beside_a_workload_on_any_gpu_and_keeps_the_last_result():
    node = Node()
    node.verify()
    node.work(THIRD, daemon=True)
    answer = node.verify(gpus=[FIRST], spared_pods=["job"])
    assert ending(answer) == ("Inconclusive", "WorkloadPresent") and "team/job" in answer.message
    assert (len(node.runs), node.outcomes) == (1, ["Passed"] * 3)


@pytest.mark.parametrize(
    ("event", "reason"),
    [
        (lambda node: node.work(THIRD), "WorkloadPresent"),
        (lambda node: setattr(node.monitor, "usage", Usage({THIRD: ("team/starting",)})), "WorkloadPresent"),
        (lambda node: setattr(node, "order_stands", False), "Interrupted"),
        (lambda node: setattr(node.monitor, "let_go", "a driver upgrade"), "DriverUnavailable"),
        (lambda node: setattr(node, "told_to_let_go", lambda: True), "DriverUnavailable"),
    ],
)
def test_it_gives_way_at_once(event, reason):
    node = Node()
    assert ending(node.verify(gpus=[FIRST], meanwhile=lambda: event(node))) == ("Inconclusive", reason)
    assert (node.under_load, len(node.runs), node.outcomes) == ((), 1, ["Inconclusive", None, None])


def test_a_run_that_a_workload_shared_at_its_end_condemns_nothing():
    node = Node()
    node.spoil_load(1, LoadTrouble.SLOW)
    load = node.load_test

    async def joined_in_the_repeat(gpus, seconds):
        runs = await load(gpus, seconds)
        if len(node.runs) == 2:
            node.work(SECOND)
        return runs

    node.load_test = joined_in_the_repeat
    assert ending(node.verify()) == ("Inconclusive", "WorkloadPresent")
    assert (node.outcomes, node.faults) == (["Passed", "Inconclusive", "Passed"], [])


def test_its_own_load_raises_no_fault():
    node = Node()
    node.throttle_gpu(1)
    sample = node._sample
    # Full utilization with no memory traffic and no process is how a stuck GPU looks.
    node._sample = lambda gpu, t: (
        replace(sample(gpu, t), gpu_util=100, memory_util=0, power_mw=690_000, gpm=None)
        if node.under_load
        else sample(gpu, t)
    )
    seen = []

    async def an_hour_passes():
        await node.watch(3600)
        seen.extend(node.faults)
        node.load_seconds = 0

    node.verify(meanwhile=an_hour_passes)
    assert (seen, node.faults) == ([], [SLOW])


def test_the_metrics_leave_out_what_is_unknown():
    node = Node()
    node.spoil_load(1, LoadTrouble.INCONCLUSIVE)
    node.verify(gpus=[FIRST, SECOND])
    health = GpuHealth(metadata={"name": "n"}, status=HealthStatus(gpus=node.monitor.inventory.gpus))
    found = {
        (family.name.removeprefix("gpumend_gpu_load_test_"), *list(sample.labels.values())[1:]): sample.value
        for family in AgentMetrics(lambda: health, lambda: None).collect()
        for sample in family.samples
        if "load_test" in family.name
    }
    ended = node.results[0].time.timestamp()
    assert found == {
        ("info", FIRST, "Passed"): 1,
        ("info", SECOND, "Inconclusive"): 1,
        ("timestamp_seconds", FIRST): ended,
        ("timestamp_seconds", SECOND): ended,
        ("passed_timestamp_seconds", FIRST): ended,
        ("flops", FIRST): 600e12,
        ("copy_bytes_per_second", FIRST, "memory"): 2800e9,
        ("copy_bytes_per_second", FIRST, "to_gpu"): 52e9,
        ("copy_bytes_per_second", FIRST, "from_gpu"): 52e9,
    }
