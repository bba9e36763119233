"""The commands for jobs. No operator runs here, so an incident stays as the test wrote it."""

import json

import pytest
import yaml

from gpumend.api import keys
from gpumend.api.incident import read_incident
from gpumend.kube.resources import HEALTHS, INCIDENTS, JOBS, PODS
from gpumend.plan.job.names import command_arguments, parse_job_name
from gpumend.sandbox import manifests
from tests.chart.helm import CHART, OPERATOR, call
from tests.cli.incidents import KINDS, SUSPECT, ago, hung
from tests.cluster import Pool, eventually


@pytest.fixture(scope="module")
def cluster(idle_cluster):
    return idle_cluster


@pytest.fixture
def pool(cluster):
    pool = Pool(cluster)
    yield pool
    for body in cluster.api.list(INCIDENTS):
        cluster.api.delete(INCIDENTS.within(body["metadata"]["namespace"]), body["metadata"]["name"])
    pool.remove()


def write(cluster, body):
    where, name = INCIDENTS.within(body["metadata"]["namespace"]), body["metadata"]["name"]

    async def both(api):
        await api.create(where, body)
        await api.patch(where, name, {"status": body["status"]}, subresource="status")

    call(cluster.plane, both, user=OPERATOR)
    return where, name


def words(text):
    return " ".join(text.split())


VOLCANO = {"apiVersion": "batch.volcano.sh/v1alpha1"}
EVERY_KIND = [read_incident(hung("ml", kind=kind)) for kind in KINDS]
EVERY_KIND.append(read_incident(hung("ml", record="train-volcano", workload=VOLCANO)))


@pytest.mark.parametrize(
    ("spellings", "expected"),
    [
        ("job jobs Job job.batch jobs.v1.batch ml/Job", "job"),
        ("jobset jobsets js jobset.jobset.x-k8s.io", "jobset"),
        ("lws leaderworkerset leaderworkersets.leaderworkerset.x-k8s.io", "leaderworkerset"),
        ("pytorchjob pytorchjobs.kubeflow.org", "pytorchjob"),
        ("mpijob mpijobs.v2beta1.kubeflow.org", "mpijob"),
        ("rayjob rayjob.ray.io", "rayjob"),
        ("vcjob vcjobs vj job.batch.volcano.sh", "volcano"),
    ],
)
def test_kubectls_names_for_a_kind(spellings, expected):
    for spelling in spellings.split():
        assert [each.name for each in parse_job_name(f"{spelling}/train").select(EVERY_KIND)] == [f"train-{expected}"]


def test_the_command_that_is_suggested_finds_that_incident_and_a_nodes_name_is_no_jobs():
    for incident in EVERY_KIND:
        assert parse_job_name(command_arguments(incident).split()[0]).select(EVERY_KIND) == [incident]
    for name in ("job", "node/job", "nodes/a", "gpuremediation.gpumend.dev/a", "gpuhealth/a"):
        assert parse_job_name(name) is None


def test_the_owner_is_told_whom_the_job_waits_for_with_only_the_view_role(cluster, pool, cli, tmp_path):
    write(cluster, hung(pool.namespace, warning="one eviction ends this Job"))
    cluster.kubectl("-n", pool.namespace, "create", "rolebinding", "owner", "--clusterrole=view", "--user=owner")
    eventually(
        lambda: (
            "yes"
            in cluster.kubectl("auth", "can-i", "list", "gpujobincidents", "-n", pool.namespace, "--as=owner").stdout
        )
    )
    shown = cli("explain", "job/train", "-n", pool.namespace, "--as=owner", COLUMNS="80").out
    print(shown)
    for fact in (
        "is hung, and needs a person",
        "train-5-x7k2p on node gpu-5, rank 5, GPU 0000:07:00",
        "Process 41 (python) is in state T (stopped)",
        "30m",
        "One eviction ends this Job",
        f"kubectl gpumend approve job/train -n {pool.namespace}",
    ):
        assert fact in shown
    assert len(shown.splitlines()) < 20 and max(map(len, shown.splitlines())) <= 80

    assert "Name the job's namespace with -n" in cli("explain", "job/train", "--as=owner", code=2).err
    config = yaml.safe_load(cluster.plane.kubeconfig.read_text())
    config["contexts"][0]["context"]["namespace"] = pool.namespace
    (tmp_path / "config").write_text(json.dumps(config))
    found = cli("explain", "job/train", "--as=owner", "-o", "json", KUBECONFIG=str(tmp_path / "config")).json
    assert found["incidents"][0]["suspects"][0]["node"] == "gpu-5"
    assert "gpumend-approver" in cli("approve", "job/train", "-n", pool.namespace, "--as=owner", "-y", code=2).err


def test_a_job_is_found_in_any_namespace_and_of_any_kind_unless_that_is_ambiguous(cluster, pool, cli):
    other = Pool(cluster).namespace
    write(cluster, hung(pool.namespace, kind="JobSet"))
    assert cli("explain", "job/train").out.startswith(f"{pool.namespace}/JobSet/train is hung")
    assert "has no incident in any namespace" in cli("explain", "rayjob/train").out
    assert "Did you mean job/train?" in cli("explain", "job/trian", code=2).err

    job = {
        "metadata": {"name": "well"},
        "spec": {"suspend": True, "template": {"spec": manifests.pod_spec(restartPolicy="Never")}},
    }
    cluster.api.create(JOBS.within(other), job)
    assert "job/well has no incident" in cli("explain", "job/well").out

    ended = {"phase": "Restarted", "finishedAt": ago(minutes=10), "message": "its pods were evicted"}
    write(cluster, hung(other, kind="RayJob", **ended))
    assert "Choose one with -n" in cli("explain", "job/train", code=2).err
    shown = cli("explain", "job/train", "-n", other, COLUMNS="80").out
    print(shown)
    assert "has no open incident" in shown and "it was hung, for 20m" in shown and "approve" not in shown
    assert "no open incident" in cli("approve", f"{other}/RayJob/train", code=2).err


def test_a_restart_is_approved_once_after_a_prompt(cluster, pool, cli, user):
    approver = user("approver")
    where, name = write(cluster, hung(pool.namespace, nodes=1024, warning="one eviction ends this Job"))
    asked = words(cli("approve", "job/train", approver, stdin="n\n", code=2).err)
    assert "evicts 1,024 pods on 1,024 nodes. One eviction ends this Job." in asked
    assert "approval" not in cluster.api.get(where, name)["spec"]
    approved = cli("approve", "job/train", "-n", pool.namespace, "--wait", approver, stdin="y\n").out
    assert "Approved the restart" in approved and "No operator is running" in approved
    assert cluster.api.get(where, name)["spec"]["approval"] == {"by": "approver"}
    assert "already" in cli("approve", "job/train", approver, "-y", code=2).err

    write(cluster, hung(pool.namespace, "early", waiting={"reason": "OwnTimeouts"}))
    assert "waits for OwnTimeouts, not for approval" in cli("approve", "job/early", "-y", code=2).err
    for group in "01":
        write(cluster, hung(pool.namespace, "serve", "LeaderWorkerSet", record=f"g{group}", workload={"group": group}))
    assert "gpujobincident/g0" in cli("approve", "lws/serve", "-y", code=2).err
    cli("approve", "gpujobincident/g1", "-y")
    assert ["approval" in cluster.api.get(where, name)["spec"] for name in ("g0", "g1")] == [False, True]


def test_status_has_one_line_for_a_job_and_none_for_the_nodes_that_wait(cluster, pool, cli, user):
    policy = {"mode": "Enforce", "nodeSelector": {"matchLabels": {"pool": pool.name}}}
    cluster.kubectl("apply", "-f-", stdin=json.dumps(manifests.policy(pool.name, policy)))
    *members, stranger = pool.add(4, agent=False)
    for node in (*members, stranger):
        pool.write_fault(node, id="stuck", kind="StuckUtilization", remedy="RestartWorkload")
        pod = {"name": node.name, "labels": {"job": "train" if node in members else "other"}}
        cluster.api.create(
            PODS.within(pool.namespace), {"metadata": pod, "spec": manifests.pod_spec(1, nodeName=node.name)}
        )
    write(cluster, hung(pool.namespace, suspects=[SUSPECT | {"node": members[0].name}]))

    viewer = user("viewer")
    status = cli("status", "-o", "json", viewer).json
    assert [node["node"] for node in status["nodes"] if node.get("fault")] == [stranger.name]
    assert status["errors"] == [] and [job["state"] for job in status["jobs"]] == ["NeedsPerson"]
    shown = cli("status", viewer, COLUMNS="80").out
    print(shown)
    assert shown.startswith("1 job needs a person.") and shown.count("Job/train") == 1

    suspect, waiting = (words(cli("explain", f"node/{node.name}", viewer).out) for node in members[:2])
    print(cli("explain", members[1].name, COLUMNS="80").out)
    assert "on this node is a suspect" in suspect and "No pod on this node is a suspect" in waiting
    assert "StuckUtilization" not in waiting and "explain job/train" in waiting


def test_report_counts_the_gpu_hours_of_hangs_in_the_period_by_namespace(cluster, pool, cli):
    other = Pool(cluster).namespace
    over = {"phase": "Ended", "nodes": 2}
    write(cluster, hung(pool.namespace, "now", nodes=4))
    write(cluster, hung(pool.namespace, "across", hungSince=ago(hours=9), finishedAt=ago(hours=1), **over))
    write(cluster, hung(other, "before", hungSince=ago(hours=9), finishedAt=ago(hours=8), **over))
    write(cluster, hung(other, "never", reason="HardwareFault", hungSince=None))
    (cost,) = cli("report", "--since=3h", "-o", "json").json["hungJobs"]
    assert (cost["namespace"], cost["hangs"], cost["costliestJob"]) == (pool.namespace, 2, "Job/across")
    assert cost["gpuHours"] == pytest.approx(32 * 0.5 + 16 * 2, abs=0.2)
    assert "3 hangs cost" in cli("report").out


def test_cleanup_withdraws_questions_and_names_a_restart_that_has_begun(cluster, pool, cli):
    body = {"apiVersion": keys.API_VERSION, "kind": "GpuHealth", "metadata": {"name": "asked"}}
    cluster.api.create(HEALTHS, body)
    question = {"spec": {"queries": {"key": {"id": "1", "askNccl": True}}}}
    call(cluster.plane, lambda api: api.patch(HEALTHS, "asked", question), user=OPERATOR)
    write(cluster, hung(pool.namespace, phase="Restarting"))
    done = cli("cleanup", "-y", "-o", "json", "-n", "gpumend", f"--as={OPERATOR}").json
    assert done["withdrawnQueries"] == ["asked"] and "queries" not in cluster.api.get(HEALTHS, "asked")["spec"]
    assert f"The restart of {pool.namespace}/Job/train has begun" in done["warnings"][0]
    cluster.api.delete(HEALTHS, "asked")


@pytest.fixture
def without_the_crd(cluster):
    cluster.kubectl("delete", "crd", "gpujobincidents.gpumend.dev")
    yield
    cluster.kubectl("create", "-f", str(CHART / "crds" / "gpujobincidents.yaml"))
    cluster.kubectl("wait", "--for=condition=Established", "crd/gpujobincidents.gpumend.dev")


@pytest.mark.usefixtures("without_the_crd")
def test_a_cluster_of_the_last_release_has_no_incidents_and_its_roles_do_not_name_them(cluster, cli):
    resources = "--resource=gpuhealths,gpuremediations,gpuremediationpolicies,nodes,leases,configmaps"
    cluster.kubectl("create", "clusterrole", "old", "--verb=get,list", resources)
    cluster.kubectl("create", "clusterrolebinding", "old", "--clusterrole=old", "--user=old")
    eventually(lambda: "gpujobincidents" not in cluster.kubectl("get", "--raw", f"/apis/{keys.API_VERSION}").stdout)
    for who in ([], ["--as=old"]):
        assert cli("status", "-o", "json", *who).json["errors"] == []
        assert cli("report", "-o", "json", *who).json["hungJobs"] == []
        assert "upgrade the chart" in cli("explain", "job/train", *who, code=2).err
    assert cli("cleanup", "-y", "-o", "json").json["warnings"] == []
