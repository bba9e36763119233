"""Which episodes count against a machine or a card, and the quarantine for too many."""

from datetime import UTC, datetime, timedelta
from itertools import count

import pytest

from gpumend.api.incident import read_incident
from gpumend.api.remediation import read_remediation
from gpumend.kube.resources import HEALTHS, NODES, REMEDIATIONS
from gpumend.observe.metrics.lemon_metrics import lemon_gauges
from gpumend.plan import lemons
from gpumend.plan.lemons import HardwareHistory, KnownMachine, MachineRecord
from tests.cli.incidents import SUSPECT, ago, hung
from tests.observe.test_many_nodes import samples
from tests.plan.helpers import cordoned, ran
from tests.plan.test_planned import finished, fleet, release, run_until
from tests.plan.world import GPUS, Box, World

PCI = ("0000:07:00", "0000:17:00", "0000:27:00", "0000:37:00")
_numbers = count()


def record(days, gpu=0, node="n", cards="abcd", spec=None, status=None, **fault):
    usual = {"id": f"f{gpu}", "kind": "GspTimeout", "severity": "Critical", "remedy": "ResetGPU", "pci": PCI[gpu]}
    baseline = {"gpus": [{"pci": pci, "uuid": uuid} for pci, uuid in zip(PCI, cards, strict=False)]}
    ended = {"phase": "Succeeded", "finishedAt": ago(days=days - 0.01), "answered": True, "baseline": baseline}
    return read_remediation(
        {
            "metadata": {"name": f"r{next(_numbers)}"},
            "spec": {"nodeName": node, "trigger": "Fault", **(spec or {})},
            "status": {**ended, "faults": [{**usual, "firstSeen": ago(days=days), **fault}], **(status or {})},
        }
    )


def found(records, incidents=(), node="n", cards="abcd", registered=None):
    """Each lemon's episodes and hung jobs, by its card, or by "machine"."""
    history = HardwareHistory()
    for each in records:
        history.put(each.name, MachineRecord.of(each))
    hangs = lemons.hangs_by_node(map(read_incident, incidents)).get(node, ())
    tallies = history.lemons(
        KnownMachine(node, dict(zip(PCI, cards, strict=False)), registered), hangs, datetime.now(UTC)
    )
    return {tally.uuid or "machine": (len(tally.episodes), len(tally.hung_jobs)) for tally in tallies}


def test_three_episodes_in_28_days_on_any_gpus_make_the_machine_a_lemon_and_on_one_the_card_too():
    assert found([record(27, 0), record(9, 1), record(1, 2)]) == {"machine": (3, 0)}
    assert found([record(27, 1), record(9, 1), record(1, 1)]) == {"machine": (3, 0), "b": (3, 0)}
    assert found([record(29), record(9), record(1)]) == {}


@pytest.mark.parametrize(
    ("third", "counts"),
    [
        ({"kind": "Other", "code": "wrong-result", "check": "load-test"}, True),
        ({"kind": "LinkError", "component": "NIC"}, True),
        ({"kind": "LinkError", "component": "NIC", "status": {"sharedIncidents": ["NIC/LinkError"]}}, False),
        ({"kind": "ApplicationError", "xid": 13}, False),
        ({"kind": "StuckUtilization"}, False),
        ({"kind": "StalledUtilization"}, False),
        ({"source": "Drill"}, False),
        ({"source": "NodeSignal"}, False),
        ({"source": "DevicePlugin"}, False),
        ({"spec": {"trigger": "Request"}, "status": {"faults": []}}, False),
        ({"spec": {"planned": {"cause": "Maintenance", "step": "RebootNode"}}, "status": {"faults": []}}, False),
    ],
)
def test_only_the_machines_own_hardware_counts(third, counts):
    assert ("machine" in found([record(3, 0), record(2, 1), record(1, 2, **third)])) == counts


def test_a_fault_that_was_observed_and_then_repaired_is_one_episode():
    when = ago(days=2)
    assert found([record(2, firstSeen=when, status={"phase": "Observed"}), record(2, firstSeen=when), record(1)]) == {}


def test_a_machine_is_followed_to_a_new_name_and_its_old_name_is_not_blamed():
    records = [record(3, 0), record(2, 1), record(1, 2)]
    assert found(records, node="renamed") == {"machine": (3, 0)}
    assert found(records, cards="wxyz") == {}


def test_a_replaced_card_starts_again_and_takes_its_past_to_its_next_machine():
    records = [record(5), record(4), record(3)]
    assert found(records, cards="xbcd") == {}
    assert found(records, node="other", cards="wxya") == {"a": (3, 0)}
    assert found(records, cards=(None, "b", "c", "d")) == {"machine": (3, 0)}  # Not known is not replaced.
    replaced = record(2, spec={"release": {"id": "1", "replaced": True}})
    assert found([*records, replaced, record(1)]) == {}


def test_the_suspect_in_hangs_of_different_jobs_is_a_lemon():
    def suspects(*incidents, **options):
        return found([], [hung("ml", "train"), *incidents], node="gpu-5", **options)

    assert suspects(hung("ml", "tune")) == {"machine": (0, 2), "a": (0, 2)}
    assert suspects(hung("ml", "tune", suspects=[SUSPECT | {"gpu": PCI[1]}])) == {"machine": (0, 2)}
    assert suspects(hung("ml", "train", record="again")) == {}
    assert suspects(hung("ml", "tune", hungSince=ago(days=29))) == {}
    assert suspects(hung("ml", "tune", suspects=[SUSPECT, SUSPECT | {"node": "gpu-6"}])) == {}
    assert suspects(hung("ml", "tune", suspects=[SUSPECT | {"evidence": "HardwareFault"}])) == {}
    earlier = hung("ml", "tune")
    earlier["metadata"]["creationTimestamp"] = ago(hours=2)
    assert suspects(earlier, registered=datetime.now(UTC) - timedelta(hours=1)) == {}


def fail(world, node="n0", gpu=GPUS[0], **fault):
    world.fault(node, gpu, **fault)
    world.run(10)
    world.now += timedelta(days=9)
    world.run()


def test_the_policy_quarantines_at_its_limit_and_a_release_returns_the_node():
    limits = {"hardwareEpisodes": 3}
    world = World(1, limits=limits, timers={"retention": "1h"}, budget={"maxFailuresInARow": 1})
    fail(world)
    fail(world, gpu=GPUS[1])
    assert not cordoned(world)
    fail(world, cure="RebootNode")
    status = world.status("n0")
    assert (status["phase"], status["reason"], cordoned(world)) == ("Quarantined", "Lemon", True)
    assert "3 hardware episodes" in status["message"] and "failedAt" not in status
    assert ran(world) == ["ResetGPU", "ResetGPU", "ResetGPU", "RebootNode"]
    gauges = list(lemon_gauges(world.fleet, (), world.now))
    assert samples(gauges, "lemon_nodes", "policy") == {("p",): 1}
    assert samples(gauges, "lemon_incidents", "node", "pci", "reason") == {("n0", "", "HardwareEpisodes"): 3}

    world.patch(REMEDIATIONS, world.records("n0")[-1]["metadata"]["name"], {"spec": {"release": {"id": "1"}}})
    world.run(10)
    assert (world.status("n0")["reason"], cordoned(world)) == ("Released", False)
    fail(world, source="Drill")
    assert not cordoned(world)


def test_without_the_limit_a_lemon_returns():
    world = World(1)
    for _ in range(3):
        fail(world)
    assert (len(ran(world)), cordoned(world)) == (3, False)


def test_the_limit_counts_the_episodes_under_the_machines_earlier_name():
    world = World(1, limits={"hardwareEpisodes": 2})
    fail(world)
    for kind in (NODES, HEALTHS):
        world.delete(kind, "n0")
    world.boxes = {"n": Box(serial="0")}  # Its GPUs have the UUIDs that n0's had.
    world.register("n")
    fail(world, "n")
    assert world.status("n")["reason"] == "Lemon"


def test_a_failed_load_test_counts_once_and_planned_reboots_do_not():
    world = fleet(1)
    for name in "abc":
        world.maintain("RebootNode", name)
        run_until(world, finished(world, name))
    assert world.fleet.history.hardware.of("n0", {}) == []
    for name, under_load in (("hangs", "Failed"), ("miscalculates", "WrongResult")):
        world.boxes["n0"].under_load = under_load
        world.maintain("Test", name)
        run_until(world, lambda: world.status("n0")["phase"] == "Quarantined")
        world.report("n0", faults=[])
        release(world, force=True)
        world.run(1)
    assert len(world.fleet.history.hardware.of("n0", {})) == 2
