"""Faults beyond the GPUs, for a World."""

from gpumend.api.base import timestamp
from gpumend.api.remediation import read_remediation
from gpumend.kube.resources import NODES, REMEDIATIONS
from tests.plan.helpers import ROOMY
from tests.plan.world import GPUS, Pod, World

PORT_DOWN = {
    "id": "mlx5_0/LinkError",
    "kind": "LinkError",
    "component": "NIC",
    "device": "mlx5_0",
    "severity": "Degraded",
    "remedy": "WaitForRecovery",
    "source": "ib-probe",
}
DEAD_NIC = PORT_DOWN | {"id": "mlx5_0/Hung", "kind": "Hung", "severity": "Critical", "remedy": "RebootNode"}
NO_FABRIC = PORT_DOWN | {"id": "fabric", "component": "NVSwitch", "device": None, "then": "RebootNode"}
SLOW = PORT_DOWN | {"id": "slow", "kind": "Slowdown", "component": None, "device": None, "pci": GPUS[0]}
CRITICAL = {"severity": "Critical"}


def busy_world(nodes=3, **policy):
    """Each node has a pod on each GPU."""
    world = World(nodes, **{"budget": ROOMY, **policy})
    for name, box in world.boxes.items():
        box.pods += [Pod(f"{name}-{index}", gpu) for index, gpu in enumerate(GPUS)]
    world.run(1, 1)
    return world


def raise_on(world, fault, *nodes):
    for node in nodes or ["n0"]:
        listed = {"firstSeen": timestamp(world.now), "bootID": world.boxes[node].boot, **fault}
        world.report(node, faults=[*world.faults(node), {key: v for key, v in listed.items() if v is not None}])


def clear_on(world, fault, *nodes):
    for node in nodes or ["n0"]:
        world.report(node, faults=[other for other in world.faults(node) if other["id"] != fault["id"]])


def pods_left(world, node="n0"):
    return len([pod for pod in world.boxes[node].pods if not pod.dies_at])


def ending(world, node="n0"):
    return world.status(node)["phase"], world.status(node).get("reason")


def plan(world, node="n0"):
    return read_remediation(world.records(node)[-1]).status.plan


def change_record(world, node="n0", **spec):
    world.patch(REMEDIATIONS, world.records(node)[-1]["metadata"]["name"], {"spec": spec})


def set_condition(world, kind, status, node="n0"):
    others = [each for each in world.node(node)["status"].get("conditions", []) if each["type"] != kind]
    world.patch(NODES, node, {"status": {"conditions": [*others, {"type": kind, "status": status}]}})
