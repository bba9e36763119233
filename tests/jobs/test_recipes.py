"""The recipes that need only Kubernetes' own controllers. tests/neighbours has the others."""

from gpumend.kube.resources import DISRUPTION_BUDGETS, JOBS
from gpumend.sandbox.hardware import Cure, Symptom
from tests.cluster import did, eventually
from tests.jobs.recipes import RecipeJob, apply, recipe, running, uids


def test_a_job_runs_again_away_from_a_lost_gpu_and_no_failure_is_counted(cluster, pool):
    pool.policy(timers={"stuckAfter": "35m", "jobRestart": "1s"})
    job = RecipeJob(pool, recipe(pool, "job.yaml"))
    incident = job.assert_recovers_from_a_lost_gpu(job.first[1])
    assert incident.status.warning is None
    status = cluster.api.get(JOBS.within(pool.namespace), "train")["status"]
    assert not (status.get("failed") or status.get("failedIndexes") or status.get("conditions"))


def test_a_notebook_and_a_pod_with_local_data_stay_until_their_owners_let_them_go(cluster, pool):
    pool.policy()
    node = pool.node()
    apply(pool, recipe(pool, "notebook.yaml") + "---\n" + recipe(pool, "local-data.yaml"))
    eventually(lambda: len(running(pool)) == 2)
    pool.wait_until_mapped(node, "notebook")
    both = uids(running(pool))

    pool.strike(node, Symptom.SPIN, Cure.EVICTION)
    cluster.record(node.name, "WorkloadProtected")
    assert uids(running(pool)) == both and not cluster.node(node.name).cordoned

    def refuses(pod):
        waits = (record.status.waiting for record in cluster.records(node.name))
        return any(wait and wait.reason == "EvictionRefused" and pod in wait.message for wait in waits)

    pool.strike(node, Symptom.LOST, Cure.REBOOT, gpu=1)
    eventually(lambda: refuses("notebook-0") and refuses("preprocess"))
    assert uids(running(pool)) == both and cluster.node(node.name).cordoned

    cluster.api.delete(DISRUPTION_BUDGETS.within(pool.namespace), "notebook")
    eventually(lambda: pool.running(node) == ["preprocess"] and refuses("preprocess") and not refuses("notebook-0"))
    assert not did(node, "booted")

    cluster.call(node.crash, "preprocess", 0)
    eventually(lambda: did(node, "booted") and pool.running(node) == ["notebook-0"])
