"""A job on many of the bulk nodes hangs, and meanwhile GPUs fail elsewhere."""

import asyncio
import time
from datetime import UTC, datetime, timedelta

from benchmarks import bulk
from gpumend.api.base import timestamp
from gpumend.kube.resources import INCIDENTS, JOBS, NODES, PODS
from gpumend.sandbox import manifests
from gpumend.sandbox.jobs import training_job

XIDS_MEANWHILE = 5
WATCHED_FOR = 35
"""Seconds. Long enough for the operator's second look at every node."""


async def _start_job(api, nodes):
    """One pod with eight GPUs on each node. They are made here, since the Job controller would take minutes."""
    manifest = training_job("training", len(nodes), {}, 8, managedBy="gpumend.dev/benchmark")
    job = await api.create(JOBS.within("team"), manifest)
    owner = {"apiVersion": "batch/v1", "kind": "Job", **{key: job["metadata"][key] for key in ("name", "uid")}}
    shared = {
        "labels": job["spec"]["template"]["metadata"]["labels"],
        "ownerReferences": [{**owner, "controller": True}],
    }

    async def add_pod(node):
        pod = {"metadata": {"name": f"training-{node}-0", **shared}, "spec": manifests.pod_spec(8, nodeName=node)}
        await api.create(PODS.within("team"), pod)

    await bulk.each(add_pod, nodes)


def _stuck(node, began):
    fault = {"kind": "StuckUtilization", "severity": "Critical", "remedy": "RestartWorkload", "source": "Probe"}
    fault |= {"bootID": f"boot-{node}", "firstSeen": began, "message": "busy for 5m without progress"}
    return [{**fault, "id": f"{pci}/StuckUtilization", "pci": pci} for pci in bulk.GPUS]


async def _note_writes(api, version, writes):
    async for event in api.watch(INCIDENTS, version):
        if event["type"] != "BOOKMARK":
            writes.append((time.perf_counter(), event["object"]))


async def _hang(api, witness, nodes, elsewhere):
    """All but the last of `nodes` wait for it. The GPUs of `elsewhere` fail at even steps of that, and just after."""
    writes, cordons = [], []
    version = (await api.request("GET", INCIDENTS.path(), params={"limit": "1"}))["metadata"]["resourceVersion"]
    watch = asyncio.create_task(_note_writes(api, version, writes))
    await witness.start(NODES)
    started, began = time.perf_counter(), timestamp(datetime.now(UTC) - timedelta(minutes=5))
    waiting, failing = nodes[:-1], iter(elsewhere)
    moments = set(waiting[:: -(len(waiting) // XIDS_MEANWHILE + 1)])

    async def fail_elsewhere(node):
        struck = time.perf_counter()
        await bulk.write_faults(api, node, [bulk.fault(node)])
        written = time.perf_counter()
        return await witness.first(node, "cordoned", struck) - struck, written - struck

    async def get_stuck(node):
        await bulk.write_faults(api, node, _stuck(node, began))
        if node in moments:
            cordons.append(asyncio.create_task(fail_elsewhere(next(failing))))

    await bulk.each(get_stuck, waiting)
    last_fault = time.perf_counter()

    def named_at():
        named = (at for at, body in writes if [s["node"] for s in body["status"].get("suspects", [])] == nodes[-1:])
        return next(named, None)

    async with asyncio.timeout(100):
        while named_at() is None:
            await asyncio.sleep(0.1)
    slowest, its_write = max(await asyncio.gather(*cordons))
    await asyncio.sleep(WATCHED_FOR)
    watch.cancel()
    return {
        "nodes": len(nodes),
        "incidents": len({body["metadata"]["uid"] for _, body in writes}),
        "lastFaultToIncidentSeconds": round(named_at() - last_fault, 1),
        "incidentWrites": len(writes),
        "slowestCordonElsewhereSeconds": round(slowest, 2),
        "itsStatusWriteSeconds": round(its_write, 2),
        "cordonedMembers": sum(bool(witness.times(node, "cordoned", started)) for node in nodes),
    }


async def measure(bench, count):
    await bench.need_operator()
    nodes, elsewhere = bench.take(count), bench.take(XIDS_MEANWHILE)
    await _start_job(bench.api, nodes)
    await bench.quiet(bench.operator)
    await bench.quiet_control_plane()
    return await _hang(bench.api, bench.witness, nodes, elsewhere)
