"""Finds out which of the pods that Enforce would have evicted as stuck have run on unbroken."""

import asyncio

from gpumend.api.pods import PodFacts
from gpumend.api.remediation import AffectedPod, RemediationStatus
from gpumend.api.vocabulary import Phase
from gpumend.cli.nodes import gpu_pods
from gpumend.cli.reads.optional import if_allowed
from gpumend.cli.state import ClusterState
from gpumend.kube.client import Api
from gpumend.kube.resources import PODS
from gpumend.plan.job.snapshot import restarted_at
from gpumend.plan.remediations import only_stuck

_AT_ONCE = 16


async def unbroken_pods(api: Api, cluster: ClusterState) -> set[str]:
    """The UIDs of those that are still on their GPUs, with no container restarted since."""
    slots = asyncio.Semaphore(_AT_ONCE)

    async def uid_if_unbroken(pod: AffectedPod, status: RemediationStatus) -> str | None:
        async with slots:
            body = await if_allowed(api.get(PODS.within(pod.namespace), pod.name))
        if body is None or (now := PodFacts.of(body)).uid != pod.uid or now.finished or now.dies_at:
            return None
        restarted = restarted_at(body.get("status") or {})
        return None if restarted and restarted >= min(fault.first_seen for fault in status.faults) else pod.uid

    reads = [
        uid_if_unbroken(pod, status)
        for node in cluster.nodes.values()
        for status in (record.status for record in node.records)
        if status.phase is Phase.OBSERVED and only_stuck(status)
        for pod in status.evicted_pods
        if f"{pod.namespace}/{pod.name}" in gpu_pods(node)
    ]
    return set(filter(None, await asyncio.gather(*reads)))
