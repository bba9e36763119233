"""A page stays short and inside its width, however many nodes are faulty."""

from datetime import UTC, datetime, timedelta

import pytest

from gpumend.api.health import GpuHealth
from gpumend.api.remediation import GpuRemediation
from gpumend.cli.oncall.snapshot import GpuNode, Snapshot
from gpumend.cli.oncall.views import report, status
from gpumend.cli.oncall.views.screen import Screen

NOW = datetime(2026, 1, 10, tzinfo=UTC)
FAULT = {"id": "f", "kind": "GspTimeout", "severity": "Critical", "remedy": "ResetGPU", "xid": 119, "pci": "0000:07:00"}
GPUS = [{"pci": "0000:07:00", "uuid": "GPU-a", "serial": "1"}, {"pci": "0000:17:00", "uuid": "GPU-b"}]


def record(node, **fields):
    fields = {"faults": [{**FAULT, "firstSeen": NOW}], "summary": "GspTimeout (Xid 119) on 0000:07:00", **fields}
    return GpuRemediation.model_validate({"metadata": {"name": node}, "spec": {"nodeName": node}, "status": fields})


def snapshot(records):
    nodes = {}
    for each in records:
        health = GpuHealth.model_validate({"metadata": {"name": each.name}})
        nodes.setdefault(each.name, GpuNode(each.name, None, health, None, [])).records.append(each)
    return Snapshot(NOW, "gpumend", nodes, [], [], "operator", [])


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
        hours(24),
    )
    assert found.gpu_hours_lost == 2 * (1 + 5)
    assert [(each.uuid, each.episodes) for each in found.repeat_offenders] == [("GPU-a", 2)]
