"""Recognizes a Slurm worker's pod, and reads what its operator says of the Slurm node inside."""

from dataclasses import dataclass

from gpumend.api.base import Json
from gpumend.api.incident import Workload

_STATE = "SlurmNodeState"
_BUSY = frozenset({"Allocated", "Mixed", "Completing"})
_NAME_LABELS = ("app.kubernetes.io/name", "app")


@dataclass(frozen=True, slots=True)
class SlurmWorker:
    follows_cordon: bool
    """Its operator drains the Slurm node when the Kubernetes node is cordoned, as Slinky does."""
    states: frozenset[str] = frozenset()
    """Slurm's states of the node, such as Drain or Mixed. Only Slinky shows them."""

    @classmethod
    def of(cls, pod: Json, owner: Workload | None) -> "SlurmWorker | None":
        owner_kind, owner_group = (owner.kind, owner.api_version.partition("/")[0]) if owner else ("", "")
        labels = pod["metadata"].get("labels") or {}
        names = (*map(labels.get, _NAME_LABELS), *(each.get("name") for each in pod["spec"]["containers"]))
        # A Job that brings its own Slurm is one user's work.
        if owner_kind.endswith("Job") or not (
            owner_kind == "NodeSet" or labels.get("slurm.nebius.ai/worker") == "true" or "slurmd" in names
        ):
            return None
        holding = (
            each["type"] for each in (pod.get("status") or {}).get("conditions") or [] if each["status"] == "True"
        )
        states = frozenset(kind.removeprefix(_STATE) for kind in holding if kind.startswith(_STATE))
        return cls(owner_group == "slinky.slurm.net" or bool(states), states)

    @property
    def busy(self) -> bool:
        """Whether Slurm is known to have jobs on it."""
        return bool(self.states & _BUSY)

    @property
    def closed(self) -> bool:
        """Whether Slurm is known to start no more jobs on it."""
        return "Down" in self.states or ("Drain" in self.states and "Undrain" not in self.states)

    @property
    def drained(self) -> bool:
        return self.closed and not self.busy
