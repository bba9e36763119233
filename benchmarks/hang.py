"""A job with eight ranks on each of many bulk nodes hangs, and meanwhile GPUs fail elsewhere."""

import asyncio
import time
from datetime import UTC, datetime, timedelta

from benchmarks import bulk
from gpumend.api.base import timestamp
from gpumend.kube.resources import HEALTHS, INCIDENTS, JOBS, NODES, PODS
from gpumend.sandbox import manifests
from gpumend.sandbox.jobs import training_job

XIDS_MEANWHILE = 5
WATCHED_FOR = 35
"""Seconds. Long enough for the operator's second look at every node."""


async def _start_job(api, nodes):
    """One pod on each node, made here since the Job controller would take minutes. Returns their UIDs by node."""
    manifest = training_job("training", len(nodes), {}, 8, managedBy="gpumend.dev/benchmark")
    job = await api.create(JOBS.within("team"), manifest)
    owner = {"apiVersion": "batch/v1", "kind": "Job", **{key: job["metadata"][key] for key in ("name", "uid")}}
    shared = {
        "labels": job["spec"]["template"]["metadata"]["labels"],
        "ownerReferences": [{**owner, "controller": True}],
    }

    async def add_pod(node):
        pod = {"metadata": {"name": f"training-{node}-0", **shared}, "spec": manifests.pod_spec(8, nodeName=node)}
        uids[node] = (await api.create(PODS.within("team"), pod))["metadata"]["uid"]
        agent = {"version": "bench", "features": ["Activity", "Stalls"]}
        await api.patch(HEALTHS, node, {"status": {"agent": agent}}, subresource="status")

    uids = {}
    await bulk.each(add_pod, nodes)
    return uids


def _stall(node, number, size, began):
    """What the agent of the job's node of this number lists. The job's last rank sleeps, and all others wait."""
    waits, sleeps = (
        {"state": "Waiting", "spins": True, "stackDigest": "a" * 12},
        {"state": "Still", "stackDigest": "b" * 12},
    )
    numbers = enumerate(range(8 * number, 8 * number + 8))
    ranks = [
        {"pid": 10 + local, "rank": rank, "worldSize": size, "gpu": bulk.GPUS[local]}
        | (sleeps if rank == size - 1 else waits)
        for local, rank in numbers
    ]
    times = dict.fromkeys(("since", "quietSince", "unchangedSince"), began)
    stuck = [rank["gpu"] for rank in ranks if rank.get("spins")]
    return {"pod": f"team/training-{node}-0", **times, "worked": True, "stuckGpus": stuck, "ranks": ranks}


def _stacks(pid, *, sleeps):
    place = "data.py:88" if sleeps else "train.py:212"
    frames = [f"/app/{place} in step", *(f"/app/trainer/module_{depth}.py:{depth} in run" for depth in range(11))]
    return {"pid": pid, "stack": {"place": place, "frames": frames, "libraryFrames": frames}}


async def _answer_queries(api, version, last_node):
    """Stands in for the agents of the job's nodes."""
    async for event in api.watch(HEALTHS, version):
        body = event["object"]
        node, stored = body["metadata"].get("name"), body.get("status", {}).get("activity", {})
        queries = {key: query for key, query in body.get("spec", {}).get("queries", {}).items() if query["id"]}
        answers = dict.fromkeys(stored.keys() - queries.keys())
        for key, query in queries.items():
            if stored.get(key, {}).get("id") != query["id"]:
                (pod,) = query["pods"]
                stacks = [_stacks(pid, sleeps=(node, pid) == (last_node, 17)) for pid in pod.get("stacksOf", [])]
                answers[key] = {"id": query["id"], "pods": [{"uid": pod["uid"], "watched": True, "stacks": stacks}]}
        if answers:
            await api.patch(HEALTHS, node, {"status": {"activity": answers}}, subresource="status")


async def _note_writes(api, version, writes):
    async for event in api.watch(INCIDENTS, version):
        if event["type"] != "BOOKMARK":
            writes.append((time.perf_counter(), event["object"]))


async def _hang(api, witness, uids, elsewhere):
    """The job's nodes report their stalls. The GPUs of `elsewhere` fail at even steps of that, and just after."""
    nodes = sorted(uids)
    writes, cordons = [], []
    version = (await api.request("GET", INCIDENTS.path(), params={"limit": "1"}))["metadata"]["resourceVersion"]
    watch = asyncio.create_task(_note_writes(api, version, writes))
    version = (await api.request("GET", HEALTHS.path(), params={"limit": "1"}))["metadata"]["resourceVersion"]
    agents = asyncio.create_task(_answer_queries(api, version, nodes[-1]))
    await witness.start(NODES)
    started, began = time.perf_counter(), timestamp(datetime.now(UTC) - timedelta(seconds=45))
    waiting, failing = nodes, iter(elsewhere)
    moments = set(waiting[:: -(len(waiting) // XIDS_MEANWHILE + 1)])

    async def fail_elsewhere(node):
        struck = time.perf_counter()
        await bulk.write_faults(api, node, [bulk.fault(node)])
        written = time.perf_counter()
        return await witness.first(node, "cordoned", struck) - struck, written - struck

    async def get_stuck(node):
        stall = _stall(node, nodes.index(node), 8 * len(nodes), began)
        await api.patch(HEALTHS, node, {"status": {"stalls": {uids[node]: stall}}}, subresource="status")
        if node in moments:
            cordons.append(asyncio.create_task(fail_elsewhere(next(failing))))

    await bulk.each(get_stuck, waiting)
    last_fault = time.perf_counter()

    def named_at():
        for at, body in writes:
            groups = [
                (each["count"], each.get("stack", {}).get("place")) for each in body.get("status", {}).get("stacks", [])
            ]
            if groups == [(1, "data.py:88"), (8 * len(nodes) - 1, "train.py:212")]:
                return at
        return None

    async with asyncio.timeout(100):
        while named_at() is None:
            await asyncio.sleep(0.1)
    slowest, its_write = max(await asyncio.gather(*cordons))
    await asyncio.sleep(WATCHED_FOR)
    watch.cancel()
    agents.cancel()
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
    uids = await _start_job(bench.api, nodes)
    await bench.quiet(bench.operator)
    await bench.quiet_control_plane()
    return await _hang(bench.api, bench.witness, uids, elsewhere)
