"""The parts of DRA's ResourceSlices and DeviceTaintRules that gpumend reads and writes, in any version of that API."""

import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from gpumend.api import keys
from gpumend.api.base import Json
from gpumend.api.vocabulary import short_pci

GROUP = "resource.k8s.io"
DRIVER = "gpu.nvidia.com"
"""NVIDIA's. Its pool has the node's name."""
_RULE_SUFFIX = f".{keys.GROUP}"
LONGEST_NODE_NAME = 253 - len(_RULE_SUFFIX) - 64
"""A rule's name has room for this beside any device's."""
_TAINT = {"key": keys.TAINT, "effect": "NoSchedule"}  # NoExecute would remove pods past their disruption budgets.
NOT_SERVED = "the cluster serves no DeviceTaintRules"
_BY_MINOR = re.compile(r"gpu-(\d+)(?:-mig-.+)?")


def minor_of(device: str) -> int | None:
    """The device minor of the GPU that NVIDIA's driver gives this name, or of whose MIG device it is."""
    found = _BY_MINOR.fullmatch(device)
    return int(found[1]) if found else None


def _address(bus_id: str | None) -> str | None:
    try:
        return sys.intern(short_pci(bus_id or ""))
    except ValueError:
        return None


class Device(NamedTuple):
    """A GPU, a MIG device, or a GPU for a virtual machine. `uuid` and `pci` are those of the card."""

    name: str
    uuid: str | None = None
    pci: str | None = None
    withdrawn: bool = False
    """The driver has tainted it."""

    @classmethod
    def of(cls, body: Json) -> "Device":
        fields = body.get("basic") or body  # Before v1beta2.
        known = {name.rpartition("/")[2]: each.get("string") for name, each in (fields.get("attributes") or {}).items()}
        # The UUID of a device for a virtual machine is not the card's.
        uuid = None if known.get("type") == "vfio" else known.get("parentUUID") or known.get("uuid")
        drivers = (taint for taint in fields.get("taints") or () if taint["key"].startswith(f"{DRIVER}/"))
        withdrawn = any(taint["effect"] in ("NoSchedule", "NoExecute") for taint in drivers)
        return cls(sys.intern(body["name"]), uuid, _address(known.get("pciBusID")), withdrawn)

    @property
    def card(self) -> str:
        """The same for all devices of one card."""
        return self.pci or self.uuid or self.name


class Slice(NamedTuple):
    node: str
    generation: int
    slices_in_pool: int
    devices: tuple[Device, ...]

    @classmethod
    def of(cls, body: Json) -> "Slice | None":
        """None unless it has GPUs of one node."""
        spec, pool = body["spec"], body["spec"]["pool"]
        if spec["driver"] != DRIVER or spec.get("nodeName") != pool["name"]:
            return None
        devices = tuple(map(Device.of, spec.get("devices") or ()))
        return cls(sys.intern(pool["name"]), pool.get("generation", 0), pool["resourceSliceCount"], devices)


def rule_name(node: str, device: str) -> str:
    """A rule is gpumend's if its name ends as these do. The chart's admission policy goes by the same."""
    return f"{device}.{node}{_RULE_SUFFIX}"


def _selector(node: str, device: str) -> Json:
    return {"driver": DRIVER, "pool": node, "device": device}


def rule_body(node: str, device: str) -> Json:
    """The DeviceTaintRule that keeps new claims off one device."""
    meta = {"name": rule_name(node, device), "labels": {keys.APP_LABEL: keys.APP_NAME}}
    return {"metadata": meta, "spec": {"deviceSelector": _selector(node, device), "taint": _TAINT}}


class TaintRule(NamedTuple):
    node: str
    device: str
    uid: str
    created: datetime
    intact: bool = True
    """Nobody has edited it."""
    deleting: bool = False

    @classmethod
    def of(cls, body: Json) -> "TaintRule | None":
        """None unless it is gpumend's."""
        meta, spec = body["metadata"], body["spec"]
        device, _, node = meta["name"].removesuffix(_RULE_SUFFIX).partition(".")
        if not (node and meta["name"].endswith(_RULE_SUFFIX)):
            return None
        intact = spec.get("deviceSelector") == _selector(node, device) and _TAINT.items() <= spec["taint"].items()
        created = datetime.fromisoformat(meta["creationTimestamp"])
        return cls(node, device, meta["uid"], created, intact, "deletionTimestamp" in meta)

    @property
    def name(self) -> str:
        return rule_name(self.node, self.device)


@dataclass(frozen=True, slots=True)
class NodeDevices:
    """What DRA has of one node."""

    devices: tuple[Device, ...] = ()
    complete: bool = True
    """All slices of its pool are there."""
    rules: tuple[TaintRule, ...] = ()
    no_rules: str | None = NOT_SERVED
    """Why the operator cannot write a rule."""

    @classmethod
    def of(cls, slices: Iterable[Slice], rules: Iterable[TaintRule], no_rules: str | None) -> "NodeDevices":
        """Like the scheduler, it reads only the slices of the pool's latest generation."""
        slices = list(slices)
        latest = max((each.generation for each in slices), default=0)
        current = [each for each in slices if each.generation == latest]
        complete = all(each.slices_in_pool <= len(current) for each in current)
        return cls(tuple(device for each in current for device in each.devices), complete, tuple(rules), no_rules)
