"""What `explain`, `preflight` and `cleanup` make of crowded or unusual nodes. No operator runs here."""

import pytest

from gpumend.api import keys
from gpumend.api.remediation import read_remediation
from gpumend.kube.resources import DISRUPTION_BUDGETS, LEASES, MAINTENANCES, NODES, PERSISTENT_VOLUMES, PODS
from gpumend.sandbox import manifests
from tests.cli.incidents import ago
from tests.cli.test_whole_node import findings, page
from tests.cluster import eventually
from tests.generated import ROOT


@pytest.fixture(scope="module")
def cluster(idle_cluster):
    return idle_cluster


def open_record(node, spec=None, **status):
    status = {"phase": "Waiting", "startedAt": ago(minutes=9), "cordonedAt": ago(minutes=9), **status}
    spec = {"nodeName": node, "trigger": "Fault", **(spec or {})}
    return read_remediation({"metadata": {"name": f"{node}-1"}, "spec": spec, "status": status})


@pytest.fixture
def add_pod(cluster, request):
    namespace, names = request.node.name[-40:].replace("_", "-").strip("-"), []
    cluster.wait(cluster.sandbox.add_namespace(namespace))

    def add(name, node, labels=None, read_only=(), **volumes):
        spec = manifests.pod_spec(nodeName=node, volumes=[{"name": key, **each} for key, each in volumes.items()])
        mounts = [{"name": key, "mountPath": f"/{key}", "readOnly": key in read_only} for key in volumes]
        spec["containers"][0]["volumeMounts"] = mounts
        names.append(name)
        body = {"metadata": {"name": name, "labels": labels or {}}, "spec": spec}
        return cluster.api.create(PODS.within(namespace), body)["metadata"]

    add.namespace = namespace
    yield add
    for name in names:
        cluster.api.delete(PODS.within(namespace), name, gracePeriodSeconds=0)


def test_a_fault_that_eight_gpus_share_is_told_once(fleet, store, cli):
    addresses = [f"0000:{bus}7:00" for bus in range(8)]
    usual = {"kind": "LinkError", "severity": "Critical", "remedy": "ResetGPU", "xid": 74, "firstSeen": ago(minutes=9)}
    faults = [{**usual, "id": pci, "pci": pci, "message": "An NVLink failed"} for pci in addresses]
    faults.append({**usual, "id": "other", "pci": addresses[3], "kind": "Lost", "xid": 79})
    fleet.policy(mode="Enforce")
    fleet.node("eight", gpus=[{"pci": pci, "state": "Faulty"} for pci in addresses], faults=faults)
    store(open_record("eight", faults=faults))
    shown = page(cli, "explain", "eight")
    assert shown.count("An NVLink failed") == 1 and shown.count("LinkError (Xid 74) on 8 GPUs") == 2
    assert f"Lost (Xid 79) on {addresses[3]}" in shown and ", ".join(addresses) in shown and "are cut" not in shown
    assert page(cli, "explain", "eight", "--all").count("An NVLink failed") == 8
    story = cli("explain", "eight", "-o", "json").json
    assert len(story["faults"]) == 9 == sum(moment["event"] == "Fault" for moment in story["timeline"])


def test_a_blocked_drain_gives_the_command_for_its_budget(cluster, fleet, store, add_pod, cli, user):
    fleet.policy(mode="Enforce")
    fleet.node("blocked")
    for name in ("tight", "unrelated"):
        cluster.api.create(
            DISRUPTION_BUDGETS.within(add_pod.namespace), manifests.disruption_budget(name, minAvailable=1)
        )
    labels = manifests.disruption_budget("tight")["spec"]["selector"]["matchLabels"]
    pod = {
        key: value for key, value in add_pod("server", "blocked", labels).items() if key in ("namespace", "name", "uid")
    }
    drain = {"startedAt": ago(minutes=9), "refusedPods": {pod["uid"]: ago(minutes=9)}}
    wait = {"reason": "EvictionRefused", "message": "in any words", "needsPerson": True}
    store(open_record("blocked", drain=drain, waiting=wait, evictedPods=[pod]))
    command = f"kubectl -n {add_pod.namespace} describe poddisruptionbudget tight"
    for words in (("explain", "blocked"), ("status",)):
        assert f"  {command}\n" in cli(*words, user("viewer")).out
    assert "Min available" in cluster.kubectl(*command.split()[1:]).stdout


def test_preflight_points_out_what_a_drain_would_cost(cluster, fleet, add_pod, cli, user):
    fleet.policy()
    fleet.node("data")
    ours = add_pod.namespace
    disk = {"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"]}
    for name, source in (("nvme", {"hostPath": {"path": "/mnt"}}), ("nfs", {"nfs": {"server": "s", "path": "/"}})):
        spec = {**disk, **source, "claimRef": {"namespace": ours, "name": name}}
        cluster.api.create(PERSISTENT_VOLUMES, {"metadata": {"name": name}, "spec": spec})
    nvme, nfs = ({"persistentVolumeClaim": {"claimName": name}} for name in ("nvme", "nfs"))
    add_pod("lab", "data", {"component": "singleuser-server"}, home=nfs)
    add_pod("train", "data", ckpt={"emptyDir": {}}, cache=nvme, raid={"hostPath": {"path": "/raid"}})
    harmless = {"shm": {"emptyDir": {"medium": "Memory"}}, "ib": {"hostPath": {"path": "/dev/infiniband"}}}
    add_pod("serve", "data", read_only=["models"], models={"hostPath": {"path": "/models"}}, **harmless)
    found = cli("preflight", "-o", "json", user("viewer"), code=None).json["findings"]
    assert {(f["reason"], f["message"]) for f in found if f["reason"] in ("Notebook", "ScratchData", "DataOnNode")} == {
        ("Notebook", f"{ours}/lab"),
        ("ScratchData", f"{ours}/train: emptyDir ckpt"),
        ("DataOnNode", f"{ours}/train: local volume cache, hostPath /raid"),
    }
    assert len(findings(cli, "PodHasNoOwner")) == 3
    assert "write those to a network volume" in page(cli, "preflight", code=None)


def test_cleanup_takes_the_condition_off_pods_and_lists_planned_work(cluster, fleet, store, add_pod, cli, user):
    def conditions():
        return [each["type"] for each in cluster.api.get(where, "marked")["status"]["conditions"]]

    fleet.policy(newNodes={"taint": "example.com/untested"})
    fleet.node("held")
    hold = {"metadata": {"annotations": {keys.HOLD: '{"remediation":"held-1"}'}}, "spec": {"unschedulable": True}}
    cluster.api.patch(NODES, "held", hold)
    store(
        open_record("held", {"planned": {"cause": "Maintenance", "step": "Hold"}}, summary="Maintenance: Hold (fans)")
    )
    work = {"apiVersion": keys.API_VERSION, "kind": "GpuMaintenance", "metadata": {"name": "fans"}}
    cluster.api.create(MAINTENANCES, {**work, "spec": {"step": "Hold", "nodes": ["held"]}})
    where = PODS.within(add_pod("marked", "held")["namespace"])
    both = [{"type": kind, "status": "True"} for kind in ("Ready", keys.POD_CONDITION)]
    cluster.api.patch(where, "marked", {"status": {"conditions": both}}, subresource="status")

    assert "condition stays on 1 pod" in cli("cleanup", "-y", user("on-call")).out
    assert len(conditions()) == 2
    shown = cli("cleanup", "-y", "--kubeconfig", str(cluster.sandbox.operator_kubeconfig)).out
    cluster.api.delete(MAINTENANCES, "fans")
    assert conditions() == ["Ready"] and "condition from 1 pod" in shown
    assert "for planned work" in shown and "held  Maintenance: Hold (fans)" in shown and "not proved" not in shown
    assert "kubectl delete gpumaintenance fans" in shown and "example.com/untested-" in shown
    assert cluster.node("held").cordoned


def test_maintain_warns_of_all_that_would_hold_it_up(cluster, fleet, cli):
    fleet.policy(maintenanceWindows=[{"schedule": "0 3 * * *", "duration": "1h"}])
    fleet.node("able", {"rack": "r1"})
    fleet.node("unable", {"rack": "r1"}, agent={"actions": []})
    fleet.node("ignored", {"rack": "r1", keys.IGNORE: "true"})
    cluster.api.patch(LEASES.within("gpumend"), keys.LEADER_LEASE, {"spec": {"holderIdentity": None}})
    shown = page(cli, "maintain", "-l", "rack=r1", "--step=RebootNode", "--dry-run")
    for warning in ("selects them: ignored", "No operator", "mode Observe", "maintenance window", "skipped on unable"):
        assert warning in shown


def test_report_counts_planned_work_apart_until_it_ends_in_a_quarantine(fleet, store, cli):
    fleet.policy()
    planned = {"planned": {"cause": "Maintenance", "step": "RebootNode"}}
    times = {"startedAt": ago(hours=3), "cordonedAt": ago(hours=3), "baseline": {"gpus": [{"pci": "0000:07:00"}]}}
    store(open_record("done", planned, phase="Succeeded", reason="Completed", finishedAt=ago(hours=2), **times))
    report = cli("report", "-o", "json").json
    assert (report["outcomes"], report["gpuHoursLost"], report["repairTimes"]) == ({}, 0, [])
    steps = [{"rung": "Quarantine", "outcome": "Succeeded", "startedAt": ago(hours=1)}]
    store(open_record("lost", planned, phase="Quarantined", steps=steps, failedAt=ago(hours=1), **times))
    report = cli("report", "-o", "json").json
    (work,) = report["plannedWork"]
    assert (report["outcomes"], round(report["gpuHoursLost"])) == ({"Quarantined": 1}, 1)
    assert (work["turns"], work["completed"], work["failed"], round(work["gpuHours"])) == (2, 1, 1, 3)
    assert "RebootNode (maintenance)" in page(cli, "report")


def test_the_commands_work_without_the_right_to_list_maintenances_and_without_their_crd(cluster, fleet, store, cli):
    fleet.policy()
    fleet.node("held")
    work = {"planned": {"cause": "Maintenance", "step": "Hold", "maintenance": "fans"}}
    store(open_record("held", work, summary="Maintenance: Hold (fans)", waiting={"reason": "InMaintenance"}))
    others = "gpuhealths,gpujobincidents,gpuremediationpolicies,gpuremediations,nodes,pods,leases,configmaps"
    cluster.kubectl("create", "clusterrole", "older", "--verb=get,list", f"--resource={others}")
    cluster.kubectl("create", "clusterrolebinding", "older", "--clusterrole=older", "--user=older")
    shown = page(cli, "status", "--as=older")
    assert "Hold (fans)" in shown and "progress of planned work is not shown" in shown and "incomplete" not in shown

    cluster.kubectl("delete", "crd", "gpumaintenances.gpumend.dev")
    try:
        eventually(lambda: "upgrade the chart" in cli("maintain", "held", "--step=Hold", "--dry-run", code=None).err)
        for words in (("status",), ("explain", "held"), ("report",)):
            assert cli(*words, "-o", "json").json["errors"] == []
        assert cli("cleanup", "-y", "-o", "json").json["unfinishedMaintenances"] == []
    finally:
        cluster.kubectl("create", "-f", str(ROOT / "crds/gpumaintenances.yaml"))
        cluster.kubectl("wait", "--for=condition=Established", "crd/gpumaintenances.gpumend.dev")


def test_the_last_node_of_a_shared_power_brake_is_given_the_release_command(fleet, store, cli):
    brake = {
        "id": "brake",
        "kind": "Slowdown",
        "severity": "Degraded",
        "remedy": "WaitForRecovery",
        "mayBeShared": True,
    }
    fault = brake | {"pci": "0000:07:00", "firstSeen": ago(minutes=40)}
    wait = {"reason": "SharedIncident", "message": "Mend it. Then a command", "summary": "Mend it", "needsPerson": True}
    fleet.policy(mode="Enforce")
    fleet.node("last", faults=[fault])
    store(open_record("last", faults=[fault], waiting=wait))
    assert cli("explain", "last", "-o", "json").json["standing"]["advice"]["command"] == "kubectl gpumend release last"
