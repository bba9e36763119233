"""What a soak leaves for the checker: raw events and machines' logs. It imports nothing from gpumend."""

import json
from dataclasses import dataclass
from datetime import datetime, timedelta

HOLD, HELD_GPU, TAINT = "gpumend.dev/hold", "gpumend.dev/held-gpu", "gpumend.dev/unhealthy"
TRAINING, SERVING, NEIGHBOURS = "training", "serving", "neighbours"
"""The namespaces of the multi-node Jobs, of the server that hangs, and of pods that nothing may evict."""
LIMITS_SECONDS = 120
"""The period of every repeat limit, and how long finished records are kept."""
RACK = tuple(f"nvl-{number}" for number in range(4))
LINK_DOWN = "NVLink down"
REJECTING = "rejecting-0"
"""The node whose kubelet rejects pods."""
BYSTANDERS = ("bystander-0", "bystander-1")
"""Nodes whose hardware is never at fault."""


@dataclass
class Stall:
    """A time in which a Job or a server stood still."""

    job: str
    kind: str
    hung: bool
    """Whether it was for good. If not, a rank was working, or all of them waited for storage."""
    nodes: list
    pods: set
    """The ranks' UIDs."""
    awaited: str
    """The node of the rank that the others waited for."""
    began: int
    ended: int
    """Both are resourceVersions."""


@dataclass
class Episode:
    """A time in which something was wrong with a node."""

    node: str
    trouble: str
    began: datetime
    mended: datetime | None = None
    """When its cause was removed, if that was not gpumend's to do."""
    ended: datetime | None = None

    def covers(self, moment):
        return self.began <= moment and (self.ended is None or moment <= self.ended)


@dataclass
class Refusal:
    """A time in which one kind of write was refused for a node."""

    node: str
    began: int
    ended: int
    """Both are resourceVersions."""
    tries: list
    """The operator's process id and the time, for each write that was refused."""


@dataclass
class Budget:
    """That of one policy."""

    nodes: set
    max_repairing: int
    max_held: int
    """Not counting quarantined nodes."""


@dataclass
class Run:
    events: list
    """(plural, event type, object), for Nodes, tenants' Pods, DRA's kinds and gpumend's."""
    hardware: dict
    """Each node's happenings."""
    budgets: list
    reboots: int
    resets: int
    limits_within: timedelta
    stalls: list
    episodes: list
    refusals: list
    bad_links: dict
    """For each network test, by its GpuMaintenance's name: the nodes whose link was bad."""
    mishaps: list
    """Each wait that ran out, each gap in the events, and each error of the soak's own."""
    logs: dict
    """Each operator's."""

    def in_order(self, *plurals):
        """etcd numbers all writes in one sequence."""
        chosen = (event for event in self.events if event[0] in plurals)
        return sorted(chosen, key=lambda event: version(event[2]))

    def last(self, plural):
        """The last version of each object."""
        return list({body["metadata"]["uid"]: body for _, _, body in self.in_order(plural)}.values())

    def unplanned_actions(self):
        """The resets and reboots that ran during no step of planned work."""
        windows = {node: [] for node in self.hardware}
        for record in (record for record in self.last("gpuremediations") if "planned" in record["spec"]):
            for step in record.get("status", {}).get("steps", []):
                times = (step["startedAt"], step.get("finishedAt", "2999-01-01T00:00:00Z"))
                windows[record["spec"]["nodeName"]].append(tuple(map(datetime.fromisoformat, times)))
        return [
            (node, h) for node, h in self.actions() if not any(start <= h.at <= end for start, end in windows[node])
        ]

    def actions(self):
        return [(node, h) for node, history in self.hardware.items() for h in history if h.what in ("reset", "reboot")]


def version(body):
    return int(body["metadata"]["resourceVersion"])


def held(node):
    return HOLD in node["metadata"].get("annotations", {})


def holder(node):
    """The name of the GpuRemediation that holds a node."""
    return json.loads(node["metadata"]["annotations"][HOLD])["remediation"] if held(node) else None


def held_gpu(node):
    """What the Node says of its one card that is out. Empty if none is."""
    return json.loads(node["metadata"].get("annotations", {}).get(HELD_GPU, "{}"))


def broken_over_time(history):
    """Each happening of a machine, and then None, with the GPUs that were broken just before it."""
    broken = set()
    for happening in history:
        yield happening, set(broken)
        if happening.what == "broke":
            broken |= set(happening.gpus)
        elif happening.what == "cured":
            broken -= set(happening.gpus)
    yield None, broken
