"""Evicts a pod, and reads a refusal."""

from gpumend.api.pods import PodFacts
from gpumend.kube.client import Api, ApiError
from gpumend.kube.resources import PODS

EVICTION_TIMEOUT = 12.0
"""Just above an admission webhook's default time-out, so that the API server's own answer comes first."""


def refusal_message(error: ApiError) -> str:
    """Why an eviction was refused. The error's cause names the disruption budget; its message does not."""
    causes = [cause["message"] for cause in error.details.get("causes") or [] if cause.get("message")]
    return (" ".join(causes) or str(error))[:500]


def refused_by_budget(error: ApiError) -> bool:
    """Whether a disruption budget refused an eviction, and not a webhook, a rate limit or a missing right."""
    by_one = any(cause.get("reason") == "DisruptionBudget" for cause in error.details.get("causes") or [])
    by_several = error.status == 500 and "more than one PodDisruptionBudget" in str(error)
    return by_one or by_several


async def evict(api: Api, pod: PodFacts, *, past_budget: bool = False, dry_run: bool = False) -> None:
    """Evicts this very pod, and never a later one of the same name. With `past_budget`, deletes it."""
    collection, only_this = PODS.within(pod.namespace), {"preconditions": {"uid": pod.uid}}
    options = {**only_this, "dryRun": ["All"]} if dry_run else only_this
    if past_budget:
        await api.request("DELETE", collection.path(pod.name), options, timeout=EVICTION_TIMEOUT)
        return
    body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name}, "deleteOptions": options}
    await api.request("POST", collection.path(pod.name, "eviction"), body, timeout=EVICTION_TIMEOUT)
