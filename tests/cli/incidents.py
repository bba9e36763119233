"""Incidents as the operator writes them."""

from datetime import UTC, datetime, timedelta

from gpumend.api import keys
from gpumend.api.base import timestamp

SUSPECT = {
    "pod": "train-5-x7k2p",
    "node": "gpu-5",
    "rank": 5,
    "gpu": "0000:07:00",
    "reason": "its GPU is idle while the others wait",
    "process": {"pid": 41, "name": "python", "state": "T (stopped)", "waitChannel": "do_signal_stop"},
}
APPROVAL = {"reason": "Approval", "message": "the restart needs approval", "needsPerson": True}
KINDS = {
    "Job": "batch/v1",
    "JobSet": "jobset.x-k8s.io/v1alpha2",
    "LeaderWorkerSet": "leaderworkerset.x-k8s.io/v1",
    "PyTorchJob": "kubeflow.org/v1",
    "MPIJob": "kubeflow.org/v2beta1",
    "RayJob": "ray.io/v1",
    "Label": "",
}


def ago(**period):
    return timestamp(datetime.now(UTC) - timedelta(**period))


def hung(namespace, name="train", kind="Job", nodes=16, record="", workload=None, **status):
    workload = {"apiVersion": KINDS[kind], "kind": kind, "name": name, **(workload or {})}
    members = {"pods": nodes, "nodes": nodes, "gpus": 8 * nodes, "stuckPods": nodes - 1, "stuckGpus": 8 * nodes - 8}
    usual = {
        "reason": "Hung",
        "phase": "Open",
        "summary": f"{nodes - 1} of {nodes} pods wait for train-5-x7k2p on node gpu-5",
        "suspects": [SUSPECT],
        "waiting": APPROVAL,
        "mode": "Approve",
        "members": members,
        "selector": f"job={name}",
        "startedAt": ago(minutes=25),
        "hungSince": ago(minutes=30),
    }
    return {
        "apiVersion": keys.API_VERSION,
        "kind": "GpuJobIncident",
        "metadata": {"name": record or f"{name}-{kind.lower()}", "namespace": namespace},
        "spec": {"workload": workload},
        "status": {key: value for key, value in (usual | status).items() if value is not None},
    }
