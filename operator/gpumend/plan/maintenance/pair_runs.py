"""One run of a network test: its two Jobs, and what their pods say."""

import hashlib
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from gpumend.api.base import Json, span
from gpumend.api.network_test import Pair, PairOutcome
from gpumend.api.pods import PodFacts
from gpumend.api.policy import PolicySpec

MASTER_PORT = 29500
LONGEST_MESSAGE = 160
"""Every pair of 5,000 nodes has to fit in one status."""
_SPEED = re.compile(r"\s*([0-9]+(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?)(?![0-9.,])")


def job_name(maintenance_uid: str, pair: Pair, rank: int) -> str:
    """It is new for each run, also of the same nodes."""
    digest = hashlib.sha256(f"{maintenance_uid} {pair.nodes} {pair.started_at}".encode()).hexdigest()
    return f"gpumend-network-{digest[:12]}-{rank}"


def environment(rank: int, master: str | None) -> list[Json]:
    """What torchrun reads, and the same for a program that calls torch.distributed itself. Rank 0 has no `master`."""
    address = {"value": master} if master else {"valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}
    values = {"MASTER_PORT": MASTER_PORT, "NODE_RANK": rank, "RANK": rank, "WORLD_SIZE": 2}
    values |= {"PET_MASTER_PORT": MASTER_PORT, "PET_NODE_RANK": rank, "PET_NNODES": 2}
    addresses = [{"name": name, **address} for name in ("MASTER_ADDR", "PET_MASTER_ADDR")]
    return [*addresses, *({"name": name, "value": str(value)} for name, value in values.items())]


def speed_in(message: str) -> float | None:
    """The number that a termination message begins with."""
    found = _SPEED.match(message)
    return float(found[1]) if found and math.isfinite(float(found[1])) else None


@dataclass(frozen=True)
class Rank:
    """One of a pair's pods, as far as it has come."""

    started: bool = False
    address: str = ""
    succeeded: bool | None = None
    """None while it has not ended."""
    speed: float | None = None
    message: str = ""
    """How it ended, or why it has not started."""
    void: bool = False
    """It will not run, or was removed, which says nothing about the network."""

    @classmethod
    def of(cls, job: Json, pod: Json | None) -> "Rank":
        conditions = (job.get("status") or {}).get("conditions") or []
        failure: Json = next(
            (c for c in conditions if c["type"] in ("FailureTarget", "Failed") and c["status"] == "True"), {}
        )
        if failure.get("reason") == "DeadlineExceeded":
            return cls(succeeded=False, message="it passed its activeDeadlineSeconds")
        if pod is None:
            return cls(message="its pod was removed" if failure else "its Job has no pod", void=bool(failure))
        facts, status = PodFacts.of(pod), pod.get("status") or {}
        holds = {each["type"]: each for each in status.get("conditions") or []}
        if facts.dies_at or holds.get("DisruptionTarget", {}).get("status") == "True":
            return cls(message="its pod was removed", void=True)
        states = [each.get("state") or {} for each in status.get("containerStatuses") or []]
        if not facts.started or status.get("phase", "Pending") == "Pending":
            reasons = (each.get("reason") for state in states for each in state.values())
            why = next(filter(None, reasons), None) or holds.get("PodScheduled", {}).get("message")
            return cls(message=why or status.get("message") or "it is Pending", void=facts.finished)
        ends = [state["terminated"] for state in states if "terminated" in state]
        speeds = (speed_in(end.get("message") or "") for end in ends)
        errors = (f"exit code {end['exitCode']} {end.get('message') or ''}".strip() for end in ends if end["exitCode"])
        return cls(
            started=True,
            address=status.get("podIP") or pod["spec"]["nodeName"],
            succeeded=status["phase"] == "Succeeded" if facts.finished else None,
            speed=min((speed for speed in speeds if speed is not None), default=None),
            message=next(errors, ""),
        )


def _ended(pair: Pair, outcome: PairOutcome, now: datetime, message: str = "", **found: object) -> Pair:
    text = " ".join(message.split())[:LONGEST_MESSAGE] or None
    return pair.replace(outcome=outcome, message=text, running_since=None, finished_at=now, **found)


def _running(pair: Pair, ranks: Sequence[Rank], since: datetime, spec: PolicySpec, now: datetime) -> Pair:
    for node, rank in zip(pair.nodes, ranks, strict=True):
        if rank.succeeded is False:
            return _ended(pair, PairOutcome.FAILED, now, f"on {node}: {rank.message}")
    if now >= since + span(spec.network_test.timeout):
        return _ended(pair, PairOutcome.FAILED, now, f"it did not end within {spec.network_test.timeout}")
    return pair.replace(running_since=since)


def progressed(pair: Pair, ranks: Sequence[Rank], *, ready: bool, spec: PolicySpec, now: datetime) -> Pair:
    """An open pair, by what its pods say. `ready`: both nodes are held for it, and have no workload."""
    if all(rank.succeeded for rank in ranks):
        speeds = (rank.speed for rank in ranks if rank.speed is not None)
        return _ended(pair, PairOutcome.PASSED, now, speed=min(speeds, default=None))
    if not ready:
        return Pair(nodes=pair.nodes)
    if pair.started_at is None:
        return pair.replace(outcome=PairOutcome.RUNNING, started_at=now)
    since = pair.running_since or (now if all(rank.started for rank in ranks) else None)
    late = since is None and now >= pair.started_at + span(spec.timers.verify)
    for node, rank in zip(pair.nodes, ranks, strict=True):
        if rank.void or (since is None and not rank.started and (late or rank.succeeded is False)):
            message = f"the test did not run on {node}: {rank.message}"
            return _ended(pair, PairOutcome.NOT_STARTED, now, message, not_started_on=node)
    return _running(pair, ranks, since, spec, now) if since else pair
