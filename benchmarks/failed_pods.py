"""Four failed pods for each node, of which one node's kubelet has just rejected a twentieth. They stay afterwards."""

import json
import time
import uuid
from datetime import UTC, datetime

from benchmarks import bulk
from benchmarks.etcd import Etcd
from gpumend.api.base import timestamp
from gpumend.kube.resources import NODES
from gpumend.sandbox import manifests

NAMESPACE = "failed"
ENVIRONMENT = [{"name": f"SETTING_{index}", "value": f"{index:064x}"} for index in range(40)]
CRASHED = {"containerStatuses": [{"name": "main", "state": {"terminated": {"exitCode": 1}}}]}
REJECTED = {"reason": "UnexpectedAdmissionError", "message": "Pod was rejected: Allocate failed due to an error"}


def _pod(node, status):
    """A pod of 5 KB as etcd holds it, with its key."""
    uid, now = str(uuid.uuid4()), timestamp(datetime.now(UTC).replace(microsecond=0))
    spec = manifests.pod_spec(1, nodeName=node)
    spec["containers"][0]["env"] = ENVIRONMENT
    meta = {"name": uid, "namespace": NAMESPACE, "uid": uid, "creationTimestamp": now}
    status = {"phase": "Failed", "startTime": now, **status}
    body = {"apiVersion": "v1", "kind": "Pod", "metadata": meta, "spec": spec, "status": status}
    return f"/registry/pods/{NAMESPACE}/{uid}", json.dumps(body)


async def _write(bench, nodes, status):
    async with Etcd(bench.box.plane) as etcd:
        for start in range(0, len(nodes), Etcd.MOST_AT_ONCE):
            await etcd.put(dict(_pod(node, status) for node in nodes[start : start + Etcd.MOST_AT_ONCE]))


async def measure(bench, nodes):
    await bench.need_operator()
    await bench.box.add_namespace(NAMESPACE)
    rejected, (rejecting,) = nodes // 5, bench.take(1)
    await _write(bench, [bulk.name(index % (nodes - 100)) for index in range(4 * nodes - rejected)], CRASHED)
    await bench.quiet(bench.operator)
    await bench.quiet_control_plane()
    await bench.witness.start(NODES)
    began = time.perf_counter()
    await _write(bench, [rejecting] * rejected, REJECTED)
    cordoned = await bench.witness.first(rejecting, "cordoned", began)
    await bench.quiet(bench.operator)
    bench.stop_operator()
    start = await bench.start_operator()
    return {"pods": 4 * nodes, "cordonSeconds": round(cordoned - began, 1), "start": start}
