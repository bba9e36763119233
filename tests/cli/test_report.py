"""`report`: its lemons, its period, and whom it is for. No operator runs here."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.cli.incidents import ago, hung
from tests.cli.test_jobs import write
from tests.cluster import Pool, eventually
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
    assert (report["since"], report["outcomes"]) == (f"{day}T00:00:00Z", {"Succeeded": 5})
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
    lemons, young = cli("report", "--since=1d", "-o", "json").json["warnings"]
    assert lemons == "Lemons may be missed: a policy's timers.retention is shorter than 28d." and "younger" in young
    for bad, why in (("yesterday", "no duration"), ("2026-13-01", "no duration"), ("2999-01-01", "in the future")):
        assert why in cli("report", "--since", bad, code=2, COLUMNS="200").err


def test_a_tenant_reports_on_their_own_namespace_with_the_role_view(cluster, fleet, cli):
    fleet.policy(status={"operatorNamespace": "gpumend"})
    ours, theirs, tenant = Pool(cluster).namespace, Pool(cluster).namespace, "--as=tenant"
    cluster.kubectl("create", "rolebinding", "tenant", "-n", ours, "--clusterrole=view", "--user=tenant")
    over = {"phase": "Ended", "nodes": 2, "finishedAt": ago(hours=1)}
    bodies = [hung(ours, hungSince=ago(hours=3), **over), hung(theirs, "secret")]
    bodies.append(hung(ours, "sweep", hungSince=None, verdict="Idle", stalledSince=ago(hours=2), **over))
    written = [write(cluster, body) for body in bodies]
    try:
        eventually(lambda: cli("report", "-n", ours, tenant, code=None).code == 0)
        found = cli("report", "-n", ours, "--since=1w", "-o", "json", tenant).json
        assert found["byCause"] == pytest.approx({"HungJob": 32, "IdleJob": 16}, abs=0.01)
        assert [job["job"] for job in found["jobs"]] == ["Job/train", "Job/sweep"]
        assert "lost 48.0 GPU-hours" in cli("report", "-n", ours, tenant).out
        assert "lost 0 GPU-hours" in cli("report", "-n", ours, "--until=4h", tenant).out
        for form in ("csv", "html", "yaml"):
            shown = cli("report", "-n", ours, "-o", form, tenant).out
            assert "Job/sweep" in shown and "secret" not in shown
        assert "may not list gpujobincidents" in cli("report", "-n", theirs, tenant, code=2).err
        assert "name their namespace with -n" in cli("report", tenant, code=2).err
        assert "no namespace typo" in cli("report", "-n", "typo", code=2).err
        assert "availability" in cli("report", "-n", "gpumend", "-o", "json").json
    finally:
        for where, name in written:
            cluster.api.delete(where, name)


def test_a_card_is_found_by_its_serial_and_only_the_report_has_csv_and_html(fleet, cli):
    fleet.policy()
    fleet.node("holder", gpus=[{"pci": PCI[0], "serial": "1652 A"}, {"pci": PCI[1], "serial": "other"}])
    shown = cli("report", "1652 A").out
    assert "card 1652 A, in node holder" in shown and "other" not in shown
    assert "Did you mean holder?" in cli("report", "holdr", code=2).err
    table = cli("report", "-o", "csv")
    assert table.out.startswith("scope,") and "younger than the period" in table.err
    assert cli("report", "-o", "html").out.startswith("<!DOCTYPE html>")
    for words in (("report", "holder"), ("status",)):
        assert "--output" in cli(*words, "-o", "csv", code=2, COLUMNS="200").err
