"""Which claims have their GPUs only to watch them, by the checkpoint of NVIDIA's DRA driver.

The kubelet lists a claim with `adminAccess` like any other, and an agent may not read claims from the API server.
"""

import json
from collections.abc import Sequence
from pathlib import Path

from gpumend.node import hostfs

_CHECKPOINT = "plugins/gpu.nvidia.com/checkpoint.json"


def _admin_claims(checkpoint: Path) -> set[str]:
    try:
        return {
            f"{claim['namespace']}/{claim['name']}"
            for claim in json.loads(checkpoint.read_bytes())["v2"]["preparedClaims"].values()
            if "name" in claim
            and all(result.get("adminAccess") for result in claim["status"]["allocation"]["devices"]["results"])
        }
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return set()


def read_admin_claims(host_root: Path, kubelet_roots: Sequence[str]) -> set[str]:
    """The claims, as namespace/name, whose devices all have `adminAccess`. A format that is not known has none."""
    paths = (hostfs.resolve(host_root, f"{root}/{_CHECKPOINT}") for root in kubelet_roots)
    return {claim for path in paths if path for claim in _admin_claims(hostfs.under(host_root, path))}
