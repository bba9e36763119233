"""`report`'s lemons and its period. No operator runs here."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.plan.test_lemons import PCI, record


@pytest.fixture(scope="module")
def cluster(idle_cluster):
    return idle_cluster


def test_the_report_names_a_lemon_by_its_present_name_and_takes_dates(fleet, store, cli):
    fleet.policy()
    gpus = [{"pci": pci, "uuid": uuid, "serial": f"S-{uuid}"} for pci, uuid in zip(PCI, "abcd", strict=True)]
    fleet.node("renamed", gpus=gpus)
    store(record(20), record(10), record(2, node="renamed"), record(1, 1, node="renamed"))
    store(*(record(days, days, node="left", cards="wxyz") for days in (1, 2, 3)))

    day = f"{datetime.now(UTC) - timedelta(days=5):%Y-%m-%d}"
    report = cli("report", "--since", day, "-o", "json").json
    assert (report["since"], report["outcomes"], report["warnings"]) == (f"{day}T00:00:00Z", {"Succeeded": 5}, [])
    assert [(each["node"], each["gone"], each.get("serial"), each["episodes"]) for each in report["lemons"]] == [
        ("renamed", False, None, 4),
        ("renamed", False, "S-a", 3),
        ("left", True, None, 3),
    ]
    text = cli("report").out
    assert "Lemons in the last 28 days (2 machines)" in text and "left (gone)" in text and "past the" not in text

    for words in (("--since=31d",), ("--since=2020-01-01T08:00+02:00",), ("renamed", "--since=2020-01-01")):
        assert "reaches past the records: they are kept for 30d" in cli("report", *words).out
    fleet.policy(timers={"retention": "7d"})
    assert cli("report", "--since=1d", "-o", "json").json["warnings"] == [
        "Lemons may be missed: a policy's timers.retention is shorter than 28d."
    ]
    for bad, why in (("yesterday", "no duration"), ("2026-13-01", "no duration"), ("2999-01-01", "in the future")):
        assert why in cli("report", "--since", bad, code=2, COLUMNS="200").err
