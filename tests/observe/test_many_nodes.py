"""Metrics of what spans nodes or lies beyond the GPUs: jobs, shared incidents, `expect`, ports and checks."""

import urllib.request
from datetime import UTC, datetime

from prometheus_client import CollectorRegistry
from prometheus_client.parser import text_string_to_metric_families

from gpumend.api.health import GpuHealth
from gpumend.api.incident import IncidentStatus, read_incident
from gpumend.observe.metrics import job_metrics
from gpumend.observe.metrics.agent_metrics import AgentMetrics
from gpumend.plan.job.events import job_notices
from tests.cli.incidents import ago, hung
from tests.cli.test_whole_node import PORT_DOWN, PORTS
from tests.cluster import eventually

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def samples(families, name, *labels, **wanted):
    """The values of one metric, by these labels."""
    found = (each for family in families for each in family.samples if each.name == f"gpumend_{name}")
    matching = (each for each in found if wanted.items() <= each.labels.items())
    return {tuple(each.labels[label] for label in labels): each.value for each in matching}


def scrape(cluster):
    with DIRECT.open(f"http://127.0.0.1:{cluster.sandbox.metrics_ports['operator']}/metrics", timeout=10) as answer:
        return list(text_string_to_metric_families(answer.read().decode()))


def test_the_members_of_a_shared_incident_feed_no_other_alert(cluster, pool):
    pool.policy(budget={"maxCordoned": 2}, expect={"gpus": 80})
    for node in pool.add(5, agent=False):
        pool.write_fault(node, **PORT_DOWN | {"pci": "0000:2a:00", "source": "nic-probe", "firstSeen": ago(seconds=0)})

    def settled():
        found = scrape(cluster)
        members = samples(found, "shared_incident_nodes", "cordoned", incident="NIC/LinkError")
        unhealthy = samples(found, "nodes", policy=pool.name, health="unhealthy")
        repairs = samples(found, "open_repairs", "phase", "reason", "needs_person", policy=pool.name)
        as_members = sum(count for labels, count in repairs.items() if labels[1:] == ("SharedIncident", "false"))
        return (members, unhealthy, as_members) == ({("true",): 2, ("false",): 3}, {(): 5}, 5) and found

    found = eventually(settled, 30)
    assert samples(found, "faulty_schedulable_nodes", policy=pool.name) == {(): 0}
    assert samples(found, "pool_shortfall_nodes", "resource", policy=pool.name) == {("gpus",): 5}


def test_a_job_counts_as_stuck_until_its_restart_begins_and_its_cost_once():
    waits = read_incident(hung("ml", nodes=1024))
    restart = {"startedAt": ago(seconds=9), "createdBefore": ago(seconds=9)}
    restarting = read_incident(hung("ml", nodes=1024, phase="Restarting", restart=restart, waiting=None))
    ended = restarting.replace(
        status=read_incident(
            hung("ml", nodes=1024, phase="Restarted", restart=restart, finishedAt=ago(seconds=0), waiting=None)
        ).status
    )
    assert job_metrics.stuck_nodes([waits]) == {"ml/Job/train": 1023} and not job_metrics.stuck_nodes([restarting])
    gauges = list(job_metrics.incident_gauges([waits]))
    assert samples(gauges, "open_job_incidents", "workload", "reason") == {("Job/train", "Approval"): 1}
    assert samples(gauges, "hung_job_gpus") == {(): 8192}

    registry, before = CollectorRegistry(), IncidentStatus()
    counters = job_metrics.JobMetrics(registry)
    for incident in (waits, restarting, ended):
        for notice in job_notices(before, incident, datetime.now(UTC)):
            counters.on_job_notice(notice)
        before = incident.status
    found = list(registry.collect())
    assert samples(found, "job_incidents_total", "reason") == {
        ("Hung",): 1,
        ("HardwareFault",): 0,
        ("Idle",): 0,
        ("Working",): 0,
    }
    assert samples(found, "job_restarts_total") == {(): 1}
    assert round(samples(found, "hung_gpu_seconds_total")[()] / 8192) == 1800


def test_the_agent_shows_ports_checks_and_faults_that_are_no_gpus():
    uncabled = {"name": "mlx5_2", "state": "Down"}
    checks = [{"name": "rdma"}, {"name": "slowdown", "state": "Unknown"}, {"name": "temperature", "state": "Off"}]
    status = {"faults": [PORT_DOWN], "rdmaPorts": [*PORTS, uncabled], "checks": checks}
    health = GpuHealth.model_validate({"metadata": {"name": "n"}, "status": status})
    found = list(AgentMetrics(lambda: health, lambda: None).collect())
    assert samples(found, "rdma_port_active", "device") == {("mlx5_0",): 1, ("mlx5_1",): 0}
    assert samples(found, "rdma_port_rate_bytes_per_second", "device") == {("mlx5_0",): 50e9}
    assert samples(found, "check_running", "check") == {("rdma",): 1, ("slowdown",): 0}
    assert samples(found, "component_faults", "component", "code") == {("NIC", "port-down"): 1}
    assert samples(found, "gpu_faults") == {}
