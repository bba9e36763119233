"""Finds the PodDisruptionBudgets that cover a pod, and those that block a drain."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

from gpumend.api.base import Json
from gpumend.api.pods import PodFacts
from gpumend.api.policy import Selector
from gpumend.api.remediation import GpuRemediation, RemediationStatus, WaitReason
from gpumend.kube.client import Api, ApiError
from gpumend.kube.resources import DISRUPTION_BUDGETS, PODS

MOST_NODES = 16
MOST_PODS = 4
"""For each node. One budget usually blocks many pods, and `status` must stay quick in a storm."""
Budgets: TypeAlias = Sequence[tuple[Json, Selector]]
"""The disruption budgets of one namespace, each with its selector."""


def with_selectors(budgets: Iterable[Json]) -> list[tuple[Json, Selector]]:
    """Each budget with its selector. One that has none covers no pod, and is left out."""
    selectors = ((budget, budget["spec"].get("selector")) for budget in budgets)
    return [(budget, Selector.model_validate(raw)) for budget, raw in selectors if raw is not None]


async def budgets_by_namespace(api: Api) -> dict[str, Budgets]:
    found = defaultdict(list)
    for budget, selector in with_selectors(await api.list(DISRUPTION_BUDGETS)):
        found[budget["metadata"]["namespace"]].append((budget, selector))
    return dict(found)


def covering(pod: PodFacts, budgets: Budgets) -> list[Json]:
    return [budget for budget, selector in budgets if selector.matches(dict(pod.labels))]


async def _blocking(api: Api, status: RemediationStatus) -> list[str]:
    refused = (status.drain.refused_pods if status.drain else None) or {}
    asked = sorted((p for p in status.evicted_pods if p.state == "Evicting"), key=lambda pod: pod.uid not in refused)
    found: dict[str, None] = {}
    try:
        for pod in asked[:MOST_PODS]:
            body = await api.get(PODS.within(pod.namespace), pod.name)
            budgets = await api.list(DISRUPTION_BUDGETS.within(pod.namespace)) if body else []
            labels = (body or {}).get("metadata", {}).get("labels") or {}
            names = [each["metadata"]["name"] for each, selector in with_selectors(budgets) if selector.matches(labels)]
            # The API server also refuses to evict a pod that two budgets cover.
            if pod.uid in refused or len(names) > 1:
                found |= dict.fromkeys(f"{pod.namespace}/{name}" for name in names)
    except ApiError:
        pass  # The advice then names no budget.
    return list(found)


async def blocking_budgets(api: Api, records: Iterable[GpuRemediation]) -> Mapping[str, list[str]]:
    """For each node whose drain is refused, the budgets that refuse it, as namespace/name."""
    refused = (r for r in records if r.status.waiting and r.status.waiting.reason == WaitReason.EVICTION_REFUSED)
    blocked = {record.spec.node_name: record.status for record in refused if not record.status.phase.closed}
    nodes = sorted(blocked)[:MOST_NODES]
    return dict(zip(nodes, await asyncio.gather(*(_blocking(api, blocked[node]) for node in nodes)), strict=True))
