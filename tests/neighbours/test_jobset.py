"""examples/jobset.yaml under the real JobSet controller."""

import json

import pytest

from gpumend.api import keys
from tests.cluster import eventually
from tests.jobs.recipes import RecipeJob, kubectl, nodes_of, recipe, running
from tests.neighbours.programs import needs

pytestmark = [needs("jobset"), pytest.mark.usefixtures("jobset")]


def restarts(pool):
    """All of the JobSet's restarts, and those that spent maxRestarts."""
    status = json.loads(kubectl(pool, "get", "jobset/train", "-o=json"))["status"]
    return status.get("restarts", 0), status.get("restartsCountTowardsMax", 0)


def marked(pod):
    return any(each["type"] == keys.POD_CONDITION and each["status"] == "True" for each in pod["status"]["conditions"])


def test_a_hang_costs_one_eviction_and_one_free_restart(cluster, pool):
    pool.policy()
    job = RecipeJob(pool, recipe(pool, "jobset.yaml"))
    incident = job.assert_recovers_from_a_hang(job.first[2])
    assert incident.spec.workload.kind == "JobSet" and incident.status.restart.rest_evicted_at is None
    assert restarts(pool) == (1, 0)
    assert job.first[2]["spec"]["nodeName"] in cluster.gpumend("explain", "jobset/train").stdout


def test_a_lost_gpu_costs_one_free_restart_on_other_nodes(pool):
    pool.policy(timers={"stuckAfter": "35m"})
    job = RecipeJob(pool, recipe(pool, "jobset.yaml"))
    job.assert_recovers_from_a_lost_gpu(job.first[1])
    assert restarts(pool) == (1, 0)


def test_a_rank_that_crashes_on_the_fault_restarts_for_free_and_a_later_bug_does_not(cluster, pool):
    pool.policy(mode="Approve")  # So that nothing is evicted first.
    job = RecipeJob(pool, recipe(pool, "jobset.yaml"))
    victim, peer = job.first[:2]
    job.lose_gpu(victim, others_wait=False)
    eventually(lambda: all(map(marked, running(pool))))
    cluster.call(job.node_of(peer).crash, peer["metadata"]["name"])

    second = job.all_running(without=job.first)
    job.only_incident("HardwareFault", victim)
    assert restarts(pool) == (1, 0) and not nodes_of([victim]) & nodes_of(second)

    cluster.call(job.node_of(second[0]).crash, second[0]["metadata"]["name"])
    job.all_running(without=second)
    assert restarts(pool) == (2, 1) and len(job.incidents()) == 1
