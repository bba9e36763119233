"""A page stays short and inside its width, however many nodes are faulty."""

from datetime import UTC, datetime, timedelta

import pytest

from gpumend.api.base import timestamp
from gpumend.api.incident import read_incident
from gpumend.api.pods import PodFacts
from gpumend.api.remediation import RemediationStatus
from gpumend.cli.reads.incidents import FoundJob
from gpumend.cli.state import JobOnNode, Listings, cluster_state
from gpumend.cli.views import explain_job, report, status
from gpumend.cli.views.period import Period
from gpumend.cli.views.screen import Screen
from gpumend.plan.job.names import JobName
from gpumend.plan.job.snapshot import Member
from tests.cli.incidents import SUSPECT, hung

NOW = datetime(2026, 1, 10, tzinfo=UTC)
FAULT = {"id": "f", "kind": "GspTimeout", "severity": "Critical", "remedy": "ResetGPU", "xid": 119, "pci": "0000:07:00"}
GPUS = [{"pci": "0000:07:00", "uuid": "GPU-a", "serial": "1"}, {"pci": "0000:17:00", "uuid": "GPU-b"}]


def stored(name, **parts):
    meta = {"name": name, "uid": name, "resourceVersion": "1", "generation": 1, "creationTimestamp": timestamp(NOW)}
    return {"metadata": meta, **parts}


def record(node, **fields):
    fields = {"faults": [{**FAULT, "firstSeen": NOW}], "summary": "GspTimeout (Xid 119) on 0000:07:00", **fields}
    return stored(node, spec={"nodeName": node}, status=RemediationStatus.model_validate(fields).wire())


def snapshot(records):
    records = list(records)
    healths = [stored(each["spec"]["nodeName"]) for each in records]
    return cluster_state(Listings(NOW, healths=healths, records=records, leader="operator"))


@pytest.mark.parametrize("columns", [80, 160])
@pytest.mark.parametrize("count", [3, 500])
def test_status_fits(monkeypatch, count, columns):
    def waiting(number):
        reason = ("EvictionRefused", "RepairBudget", "Approval")[number % 3]
        wait = {"reason": reason, "message": f"about team/pod-{number}", "needsPerson": reason != "RepairBudget"}
        return record(f"ip-10-42-0-{number}.us-west-2.compute.internal", phase="Waiting", waiting=wait)

    monkeypatch.setenv("COLUMNS", str(columns))
    summary, screen = status.summarize(snapshot(map(waiting, range(count)))), Screen()
    status.render(summary, screen, everything=False)
    lines = [line.plain for line in screen.lines]
    assert lines[0] == f"{count - (count + 1) // 3} nodes need a person."
    assert len(lines) < 40 and max(map(len, lines)) <= columns
    assert len(summary.nodes) == count


def test_a_job_on_a_thousand_nodes_fits_and_its_nodes_are_healthy(monkeypatch):
    names = [f"ip-10-42-0-{number}.us-west-2.compute.internal" for number in range(1024)]
    suspects = [SUSPECT | {"node": name} for name in names[:16]]
    incident = read_incident(hung("foundation-models", "llama-405b-pretrain-run-17", "JobSet", 1024, suspects=suspects))
    stuck = [FAULT | {"kind": "StuckUtilization", "xid": None, "firstSeen": timestamp(NOW)}]
    reported = {"faults": stuck, "gpus": [GPUS[0] | {"pods": ["foundation-models/rank"]}], "agent": {"version": "1"}}
    now = datetime.now(UTC)
    rank = PodFacts("foundation-models", "rank", "uid", NOW, gpus=1)
    listings = Listings(
        now,
        policies=[stored("all", spec={})],
        nodes=list(map(stored, names)),
        healths=[stored(name, status=reported) for name in names],
        incidents=[incident],
        jobs={name: [JobOnNode(incident, [Member(rank, name)])] for name in names},
        leader="operator",
    )
    summary = status.summarize(cluster_state(listings))
    assert (summary.totals.healthy, summary.nodes) == (1024, [])

    monkeypatch.setenv("COLUMNS", "80")
    explained = explain_job.explain_job(FoundJob(now, JobName("job", "any"), None, [incident], []))
    for render, found in ((status.render, summary), (explain_job.render, explained)):
        render(found, screen := Screen(), everything=False)
        lines = [line.plain for line in screen.lines if "kubectl" not in line.plain]
        print(*lines, sep="\n")
        assert len(lines) < 30 and max(map(len, lines)) <= 80 and names[0] in "".join(lines)


def test_gpu_hours_count_only_the_period_and_a_quarantine_goes_on_costing():
    def hours(ago):
        return NOW - timedelta(hours=ago)

    base = {"baseline": {"gpus": GPUS}, "startedAt": hours(100)}
    found = report.report(
        snapshot(
            [
                record("before", phase="Succeeded", cordonedAt=hours(50), finishedAt=hours(49), **base),
                record("across", phase="Succeeded", cordonedAt=hours(30), finishedAt=hours(23), **base),
                record("still", phase="Quarantined", cordonedAt=hours(5), finishedAt=hours(4), **base),
            ]
        ),
        Period(hours(24), NOW),
    )
    assert found.gpu_hours_lost == 2 * (1 + 5)
    assert [(each.uuid, each.episodes) for each in found.repeat_offenders] == [("GPU-a", 2)]
