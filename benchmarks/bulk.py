"""A large, healthy fleet written straight into the API server: Nodes of 10 KB with 8 GPUs, and their past repairs."""

import asyncio
import json
import uuid
from datetime import UTC, datetime, timedelta

from benchmarks.etcd import Etcd
from gpumend.api import keys
from gpumend.api.base import timestamp
from gpumend.kube.leases import micro_time
from gpumend.kube.resources import HEALTHS, LEASES, NODES, REMEDIATIONS

AT_ONCE = 32
GPUS = [f"0000:{7 + 16 * index:02x}:00" for index in range(8)]
LABELS = {f"feature.node.kubernetes.io/cpu-cpuid.FLAG{index}": "true" for index in range(50)}
IMAGES = [
    {"names": [f"team/image-{index}@sha256:{index:064x}", f"team/image-{index}:v1"], "sizeBytes": 10**9}
    for index in range(28)
]


async def each(job, items):
    items = iter(items)

    async def worker():
        for item in items:
            await job(item)

    await asyncio.gather(*(worker() for _ in range(AT_ONCE)))


def name(index):
    return f"bulk-{index}"


def fault(node):
    return {
        "id": f"{GPUS[0]}/GspTimeout/119",
        "kind": "GspTimeout",
        "severity": "Critical",
        "remedy": "ResetGPU",
        "pci": GPUS[0],
        "xid": 119,
        "count": 1,
        "bootID": f"boot-{node}",
        "firstSeen": timestamp(datetime.now(UTC)),
        "message": "Xid 119: The GPU's system processor (GSP) did not answer the driver",
    }


async def write_faults(api, node, faults):
    await api.patch(HEALTHS, node, {"status": {"faults": faults}}, subresource="status")


def _gpus(node):
    card = {"model": "NVIDIA H100 80GB HBM3", "vbios": "96.00.74.00.0D", "state": "OK", "resettable": True}
    card |= {"nvlinks": 18, "nvlinksExpected": 18, "fabricReady": True}
    uuids = {pci: uuid.uuid5(uuid.NAMESPACE_OID, node + pci) for pci in GPUS}
    return [{**card, "pci": pci, "uuid": f"GPU-{uid}", "serial": str(uid.int)[:13]} for pci, uid in uuids.items()]


async def _add_node(api, node):
    resources = {"cpu": "224", "memory": "2Ti", "pods": "110", "nvidia.com/gpu": "8"}
    healthy = {"type": keys.NODE_CONDITION, "status": "True", "reason": "NoFault", "message": "no GPU fault"}
    status = {"capacity": resources, "allocatable": resources, "nodeInfo": {"bootID": f"boot-{node}"}, "images": IMAGES}
    status["conditions"] = [{"type": "Ready", "status": "True"}, healthy]
    await api.create(NODES, {"metadata": {"name": node, "labels": {**LABELS, "pool": "bulk"}}, "status": status})
    lease = {"holderIdentity": node, "leaseDurationSeconds": 86400, "renewTime": micro_time(datetime.now(UTC))}
    await api.create(LEASES.within(keys.DEFAULT_NAMESPACE), {"metadata": {"name": node}, "spec": lease})


async def _add_health(api, node):
    await api.create(HEALTHS, {"apiVersion": keys.API_VERSION, "kind": "GpuHealth", "metadata": {"name": node}})
    gpus = [{**gpu, "pods": [f"team/training-{node}-0"]} for gpu in _gpus(node)]
    health = {
        "bootID": f"boot-{node}",
        "gpus": gpus,
        "gpuCount": 8,
        "driver": {"state": "Ready", "version": "580.65.06"},
    }
    await api.patch(HEALTHS, node, {"status": health}, subresource="status")


def _evidence():
    return {"kernelLines": [f"NVRM: {uuid.uuid4()} GPU0 RPC history (CPU -> GSP), entry {line}" for line in range(20)]}


async def _add_repair(api, node, days_ago):
    then = timestamp(datetime.now(UTC) - timedelta(days=days_ago))
    record = f"{node}-past{days_ago}"
    body = {"apiVersion": keys.API_VERSION, "kind": "GpuRemediation", "metadata": {"name": record}}
    await api.create(REMEDIATIONS, {**body, "spec": {"nodeName": node, "trigger": "Fault"}})
    evidence = _evidence()
    step = {"rung": "ResetGPU", "outcome": "Succeeded", "gpus": GPUS[:1], "startedAt": then, "finishedAt": then}
    status = {
        **dict.fromkeys(("startedAt", "cordonedAt", "admittedAt", "finishedAt"), then),
        "phase": "Succeeded",
        "policy": "bulk",
        "answered": True,
        "faults": [{**fault(node), "firstSeen": then}],
        "steps": [{**step, "evidence": evidence}],
        "evictedPods": [{"namespace": "team", "name": f"training-{node}-0", "state": "Evicted", "gpus": 8}],
        "baseline": {"gpus": _gpus(node), "devices": {"nvidia.com/gpu": 8}},
    }
    await api.patch(REMEDIATIONS, record, {"status": status}, subresource="status")


def _copy(stored, original, node):
    """A GpuHealth or GpuRemediation of the node `original`, as it would be for `node`."""
    body = json.loads(stored.replace(original, node))
    body["metadata"]["uid"], status = str(uuid.uuid4()), body["status"]
    for gpu, own in zip(status.get("baseline", status)["gpus"], _gpus(node), strict=True):
        gpu |= own
    for step in status.get("steps", ()):
        step["evidence"] |= _evidence()
    return json.dumps(body, separators=(",", ":"))


async def grow(api, plane, names):
    """Adds nodes, each with a GpuHealth and two finished repairs.

    Only the first node's go through the API server. The others are copies in etcd, which takes a fraction of the time.
    """
    first, *others = names
    await each(lambda node: _add_node(api, node), names)
    await _add_health(api, first)
    for days_ago in (10, 20):
        await _add_repair(api, first, days_ago)
    paths = [f"{HEALTHS.plural}/{first}", *(f"{REMEDIATIONS.plural}/{first}-past{days}" for days in (10, 20))]
    async with Etcd(plane) as etcd:
        for path in paths:
            key = f"/registry/{keys.GROUP}/{path}"
            stored = await etcd.get(key)
            for start in range(0, len(others), Etcd.MOST_AT_ONCE):
                batch = others[start : start + Etcd.MOST_AT_ONCE]
                await etcd.put({key.replace(first, node): _copy(stored, first, node) for node in batch})
