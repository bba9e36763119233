"""A training Job with one rank on each of several simulated nodes, for the demo and the tests."""

from gpumend.api import keys
from gpumend.api.base import Json
from gpumend.sandbox import manifests

FREE_RESTARTS: Json = {
    "rules": [
        {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}, {"type": keys.POD_CONDITION}]},
    ]
}
"""A podFailurePolicy under which neither an eviction nor a hardware fault spends `backoffLimit`."""


def training_job(name: str, ranks: int, node_selector: dict[str, str], gpus: int = 1, **spec: object) -> Json:
    """An Indexed Job that one counted failure would end."""
    pod = manifests.pod_spec(gpus, nodeSelector=node_selector, restartPolicy="Never")
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name},
        "spec": {
            "completionMode": "Indexed",
            "completions": ranks,
            "parallelism": ranks,
            "backoffLimit": 0,
            "podFailurePolicy": FREE_RESTARTS,
            "template": {"spec": pod},
            **spec,
        },
    }
