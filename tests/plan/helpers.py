"""What the planner's tests ask of a World."""

from gpumend.api import keys
from gpumend.kube.resources import NODES
from tests.plan.replica import Killed

ROOMY = {"maxRepairing": 9, "maxCordoned": 9}


def steps(world, node="n0"):
    return [f"{step['rung']} {step['outcome']}" for step in world.status(node).get("steps", [])]


def waiting(world, node="n0"):
    return world.status(node).get("waiting", {}).get("reason")


def needs_person(world, node="n0"):
    return world.status(node).get("waiting", {}).get("needsPerson", False)


def cordoned(world, node="n0"):
    return bool(world.node(node).get("spec", {}).get("unschedulable"))


def ran(world, node="n0"):
    return [order["action"] for _, order in world.boxes[node].ran]


def verdict(world, node="n0"):
    (condition,) = (c for c in world.node(node)["status"]["conditions"] if c["type"] == keys.NODE_CONDITION)
    return condition["status"], condition["reason"]


def allocate(world, gpus, node="n0"):
    """As the kubelet does when the device plugin offers this many."""
    world.patch(NODES, node, {"status": {"allocatable": {"nvidia.com/gpu": str(gpus)}}})


def hang_in(world, action):
    """The agent starts the order and is never heard of again."""
    while action not in ran(world):
        world.run(0.1, 1)
    world.boxes["n0"].agent_alive = False


def die_after_each_write(world):
    """From now on, each replica of the operator dies when it is about to make a second change."""
    writes_at_start = {}

    def intercept(request):
        if request.writes and writes_at_start.setdefault(world.operator, world.writes) < world.writes:
            raise Killed

    world.intercept = intercept
