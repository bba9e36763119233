"""The headline of `report`, and its forms for a spreadsheet and a browser."""

import csv
import io
import random
from collections import Counter
from datetime import timedelta
from html.parser import HTMLParser

import pytest
import typer

from gpumend.cli import durations
from gpumend.cli.problems import Problem
from gpumend.cli.views import namespace_report, report, report_csv, report_html, ticket
from gpumend.cli.views.losses import Cause, Loss, counted_once
from gpumend.cli.views.period import Period
from gpumend.cli.views.screen import Screen
from gpumend.cli.views.sheet import hours, percent
from tests.cli.made_fleet import NOW, PCI, MadeFleet, ago, busy_fleet, fault, step

DAY = Period(NOW - timedelta(days=1), NOW)


def two_nodes(**policy):
    return MadeFleet(**policy).node("a").node("b", "serve")


def lost(made, **period):
    return made.report(**period).availability.by_cause


def text(found):
    report.render(found, screen := Screen(), everything=False)
    return "\n".join(line.plain for line in screen.lines)


def test_the_headline_has_every_cause_and_splits_by_pool_node_and_day():
    made = two_nodes().record("a", 23, 22).planned("b", 13, 11).hang({"a": 8, "b": 4}, 10, 9)
    made.hang({"b": 2}, 8, 7, "sweep", hungSince=None, verdict="Idle")
    made.hang({"b": 8}, 6, 5, "saving", hungSince=None, verdict="Working")
    made.record("a", 5, 1, steps=[step("Quarantine", 4)], reason="Released")
    found = made.report()
    fleet = found.availability
    assert fleet.by_cause == {"Quarantine": 24, "Repair": 16, "PlannedWork": 16, "HungJob": 12, "IdleJob": 2}
    assert (fleet.gpu_hours, fleet.gpu_hours_lost, found.gpu_hours_lost, found.warnings) == (384, 70, 40, [])
    assert [(p.pool, p.gpu_hours_lost, p.percent_available, p.quarantines) for p in fleet.pools[:1]] == [
        ("train", 48, 75, 1)
    ]
    assert [(node.node, node.gpu_hours_lost) for node in fleet.nodes] == [("a", 48), ("b", 22)]
    assert [(day.day.day, day.gpu_hours, day.gpu_hours_lost) for day in fleet.days] == [(8, 192, 16), (9, 192, 54)]
    assert text(found).startswith("GPU availability 81.77%: 70.0 of 384.0 GPU-hours lost.")
    assert "1 quarantine: 0 still held, 1 ended" in text(found)
    earlier = made.report(until=12)
    assert (earlier.availability.by_cause, earlier.quarantines) == ({"Repair": 8, "PlannedWork": 8}, [])
    assert (earlier.availability.gpu_hours, earlier.outcomes, earlier.hung_jobs) == (192, {"Succeeded": 1}, [])


def test_no_hour_counts_twice():
    assert lost(two_nodes().record("a", 10, 8).hang({"a": 8, "b": 8}, 11, 9)) == {"Repair": 16, "HungJob": 24}
    assert lost(two_nodes().record("a", 10, 8).record("a", 10, 7)) == {"Repair": 24}
    told_twice = two_nodes().hang({"a": 2}, 10, 8).hang({"a": 2}, 10, 7, startedAt=ago(7.9))
    assert lost(told_twice) == {"HungJob": 6} and told_twice.report().hung_jobs[0].gpu_hours == 6
    assert lost(two_nodes().hang({"a": 2}, 10, 8).hang({"a": 2}, 10, 8, "other")) == {"HungJob": 8}


def test_a_dead_card_counts_while_it_is_in_service_and_once_under_the_job_that_it_hangs():
    dead = fault(10)
    made = MadeFleet().node("a", faults=[dead]).observed("a", 10, dead)
    assert lost(made) == {"FaultyInService": 10}
    made.hang({"a": 4}, 10, 8, faults=[{"node": "a", "id": dead["id"], "firstSeen": dead["firstSeen"]}])
    assert lost(made) == {"HungJob": 8, "FaultyInService": 8}
    assert lost(two_nodes().record("a", 9, 8, faults=[dead])) == {"Repair": 8, "FaultyInService": 1}
    assert "ended at an unknown time" in two_nodes().observed("a", 10, dead).report().warnings[0]
    rebooted = two_nodes().observed("a", 10, dead, aftermath={"endedAt": ago(3), "rebooted": True})
    assert (lost(rebooted), rebooted.report().warnings) == ({"FaultyInService": 7}, [])


def test_one_held_card_counts_as_one_gpu_but_for_its_nodes_cordons():
    card = {"pci": PCI[0], "cordonedSeconds": 3600}
    made = two_nodes().record("a", 10, isolation=card, phase="Quarantined", steps=[step("Quarantine", 8)])
    assert lost(made) == {"Repair": 9, "Quarantine": 8} and made.report().quarantines[0].gpu == PCI[0]
    assert lost(made.planned("a", 3, 2)) == {"Repair": 9, "Quarantine": 8, "PlannedWork": 7}
    assert lost(two_nodes().record("a", 4, isolation={"pci": PCI[0], "cordonedAt": ago(1)})) == {"Repair": 11}


def test_drills_and_new_nodes_lose_hours_too_and_a_quarantine_that_a_hold_takes_over_is_one():
    made = two_nodes().record("a", 3, 2, faults=[fault(3, source="Drill")])
    assert lost(made.planned("b", 3, 2, "NewNode", "Test", cordonedAt=None)) == {"PlannedWork": 16}
    made = two_nodes().record("a", 9, 6, phase="Cancelled", steps=[step("Quarantine", 8)])
    made.planned(
        "a", 6, work="Hold", carriedOver={"quarantine": "why"}, phase="Quarantined", steps=[step("Quarantine", 2)]
    )
    assert [(each.since, each.until) for each in made.report().quarantines] == [(NOW - timedelta(hours=8), None)]


@pytest.mark.parametrize("seed", range(5))
def test_the_sum_agrees_with_a_count_of_each_card_in_each_hour(seed):
    dice, losses = random.Random(seed), []
    for _ in range(12):
        start, cards = NOW - timedelta(hours=dice.randrange(30)), frozenset(dice.sample(PCI, dice.choice((0, 1, 1, 3))))
        losses.append(
            Loss(start, start + timedelta(hours=dice.randrange(9)), dice.choice(list(Cause)), len(cards) or None, cards)
        )
    expected, found = Counter(), Counter()
    for moment, card in ((DAY.since + timedelta(hours=hour), card) for hour in range(24) for card in PCI):
        causes = {each.cause for each in losses if each.start <= moment < each.end and card in (each.cards or PCI)}
        expected.update([cause for cause in Cause if cause in causes][:1])
    for start, end, cause, gpus in counted_once(losses, 8, DAY):
        found[cause] += (end - start).seconds // 3600 * gpus
    assert found == expected


def test_time_without_records_is_not_counted_as_available():
    young = MadeFleet().node("a", age=10).node("b", age=5).node("ignored", pool=None).report()
    assert (young.availability.gpu_hours, young.availability.counted_since) == (120, NOW - timedelta(hours=10))
    assert "younger than the period" in young.warnings[0] and "policy or an agent: 1 node" in young.warnings[1]
    short = two_nodes(timers={"retention": "12h"})
    assert short.report().availability.gpu_hours == 192 and "past the records" in short.report().warnings[0]
    expired = short.report(until=13)
    assert expired.availability.percent_available is None and text(expired).startswith("GPU availability is unknown")
    assert next(csv.DictReader(io.StringIO(report_csv.of_fleet(expired))))["gpu_hours_lost"] == ""
    assert "<b>unknown</b>" in report_html.of_fleet(expired, everything=False)


def test_nodes_that_have_left_and_jobs_whose_nodes_were_not_recorded_still_count():
    found = two_nodes().record("left", 5, 3).hang({"a": 4}, 2, 1, gpusByNode=None).report()
    assert [(node.node, node.gone, node.gpu_hours) for node in found.availability.nodes] == [("left", True, 16)]
    assert {pool.pool: pool.gpu_hours_lost for pool in found.availability.pools} == {
        "train": 16,
        "(unknown)": 4,
        "serve": 0,
    }
    assert len(found.warnings) == 2


def test_rounding_hides_no_loss():
    assert (percent(99.99999), percent(100), percent(99.1), hours(0.001), hours(0)) == (
        "99.99%",
        "100.00%",
        "99.10%",
        "<0.1",
        "0",
    )


def test_a_period_ends_now_and_lasts_30_days_unless_it_says_otherwise():
    week = timedelta(weeks=1)
    assert Period.of(None, week, NOW) == Period(NOW - timedelta(days=37), NOW - week)
    assert Period.of(2 * week, None, NOW) == Period(NOW - 2 * week, NOW)
    with pytest.raises(Problem, match="not before its end"):
        Period.of(week, 2 * week, NOW)


def test_durations_take_weeks_and_resources_get_days():
    assert [durations.spelled(each, "--for") for each in ("1w", "1.5w", "2w3d4h", "90")] == [
        "7d",
        "10.5d",
        "17d4h",
        "90s",
    ]
    for bad in ("w", "1ww", "-1w", "9999w", "1 w"):
        with pytest.raises(typer.BadParameter, match=f"'{bad}' is not a duration"):
            durations.seconds(bad, "--for")


def test_a_card_is_followed_to_another_node_and_found_after_it_has_left():
    made = two_nodes().record("a", 9, 8, faults=[fault(9)]).record("a", 7, 6, faults=[fault(7, gpu=1)])
    old, new = (made.healths[name]["status"]["gpus"] for name in "ab")
    new[5], old[0], old[1] = old[0] | {"pci": PCI[5]}, {"pci": PCI[0]}, {"pci": PCI[1]}
    cluster = made.state()
    for name in ("Sa0", "gpu-A-0", "a-0"):
        card = ticket.find_card(cluster, name)
        found = ticket.of_card(ticket.ticket(cluster, cluster.nodes[card.node], {}, DAY), card, cluster, DAY)
        assert (card.node, card.present, [gpu.pci for gpu in found.gpus]) == ("b", True, [PCI[5]])
        assert [(each.node, each.faults[0].pci) for each in found.episodes] == [("a", PCI[0])]
    gone = ticket.find_card(cluster, "Sa1")
    assert (gone.node, gone.present, ticket.find_card(cluster, "Sa"), ticket.find_card(cluster, "")) == (
        "a",
        False,
        None,
        None,
    )


NASTY = ['=cmd|"/c calc"!A1', "+1", "-1", "@SUM(1)", "\t=1", "\r=1", " =1", "a;=1", 'a","=1', "a\n=1", "\uff1d1"]


@pytest.mark.promise(10)
@pytest.mark.parametrize("delimiter", ",;")
def test_no_cell_is_a_formula(delimiter):
    made = two_nodes()
    for each in NASTY:
        made.hang({each: 1}, 2, 1, each, each, summary=each)
    own = namespace_report.report("team", made.incidents, DAY, NOW)
    for table in (report_csv.of_fleet(made.report()), report_csv.of_namespace(own)):
        rows = list(csv.reader(io.StringIO(table), delimiter=delimiter))
        assert len(rows) == table.count("\n") > len(NASTY)
        assert not [cell for row in rows for cell in row if cell.lstrip(' "').startswith(tuple("=+-@\uff1d\t\r"))]


def test_each_scope_of_the_csv_adds_up_to_the_fleet():
    found = busy_fleet(40, 7, 30).report(168)
    sums = Counter()
    for row in csv.DictReader(io.StringIO(report_csv.of_fleet(found))):
        sums[row["scope"]] += float(row["gpu_hours_lost"])
    total = found.availability.gpu_hours_lost
    assert total > 100 and [sums[scope] for scope in ("fleet", "pool", "node", "day")] == pytest.approx(
        [total] * 4, abs=0.01
    )


class Parsed(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(page)

    def handle_starttag(self, name, attributes):
        self.tags.append((name, dict(attributes)))

    def handle_data(self, data):
        self.text += data


@pytest.mark.promise(10)
def test_the_page_loads_nothing_and_a_tenants_text_stays_text():
    nasty = '</td></title></svg><script>alert(1)</script><img src="x">&amp;'
    made = busy_fleet(12, 7, 15).hang(
        {nasty: 8}, 60, 1, nasty, nasty, summary=nasty, wouldRestart={"at": ago(2), "policy": nasty}
    )
    own = namespace_report.report(nasty, made.incidents, DAY, NOW)
    for page in (
        report_html.of_fleet(made.report(168), everything=True),
        report_html.of_namespace(own, everything=True),
    ):
        parsed = Parsed(page)
        assert nasty in parsed.text and "url(" not in page and "@import" not in page
        assert not {"script", "img", "link", "a", "iframe"} & {name for name, _ in parsed.tags}
        assert not {"src", "href"} & {key for _, attributes in parsed.tags for key in attributes}


@pytest.mark.parametrize("days", [1, 7, 90, 400])
def test_the_columns_of_the_chart_are_to_scale_and_inside_it(days):
    found = busy_fleet(12, days, 30, timers={"retention": "400d"}).report(24 * days)
    tags = Parsed(report_html.of_fleet(found, everything=False)).tags
    boxes = [each for name, each in tags if name == "rect" and "y" in each]
    assert all(0 < float(box["y"]) < 260 and float(box["x"]) + float(box["width"]) <= 960 for box in boxes)
    drawn = Counter()
    for box in boxes:
        drawn[box["class"]] += float(box["height"])
    for cause, own in found.availability.by_cause.items():
        assert drawn[cause] / drawn.total() == pytest.approx(own / found.availability.gpu_hours_lost, abs=0.002)
