"""Holds a run against the promises. It imports nothing from gpumend, and reads only raw events and machines' logs."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import timedelta

HOLD, TAINT = "gpumend.dev/hold", "gpumend.dev/unhealthy"


@dataclass
class Run:
    events: list
    """(plural, event type, object), for Nodes, tenants' Pods, GpuHealths and GpuRemediations."""
    hardware: dict
    """Each node's happenings."""
    max_repairing: int
    max_held: int
    """Not counting quarantined nodes."""
    reboots: int
    resets: int
    limits_within: timedelta

    def in_order(self, *plurals):
        """etcd numbers all writes in one sequence."""
        chosen = (event for event in self.events if event[0] in plurals)
        return sorted(chosen, key=lambda event: int(event[2]["metadata"]["resourceVersion"]))

    def actions(self):
        return [(node, h) for node, history in self.hardware.items() for h in history if h.what in ("reset", "reboot")]


def _held(node):
    return HOLD in node["metadata"].get("annotations", {})


def no_step_under_running_work(run):
    for node, action in run.actions():
        for tenant in action.tenants:
            if action.what == "reset":
                in_the_way = set(tenant.gpus) & set(action.gpus)
            else:
                in_the_way = not (tenant.daemon or tenant.killed or tenant.path.startswith("gpumend/"))
            if in_the_way:
                yield f"{node}: {action.what} under {tenant.path}"


def pods_leave_only_by_eviction(run):
    judged = set()
    for _, _, pod in run.in_order("pods"):
        if (
            "deletionTimestamp" in pod["metadata"]
            and pod["metadata"]["uid"] not in judged
            and pod["spec"].get("nodeName")
        ):
            judged.add(pod["metadata"]["uid"])
            if "EvictionByEvictionAPI" not in [each.get("reason") for each in pod["status"].get("conditions", [])]:
                yield f"{pod['metadata']['name']} was deleted, not evicted"


def orders_run_once_in_their_boot_on_a_held_node(run):
    nodes, started = {}, defaultdict(set)
    for plural, _, body in run.in_order("nodes", "gpuhealths"):
        name = body["metadata"]["name"]
        if plural == "nodes":
            nodes[name] = body
            continue
        order, answer = body.get("spec", {}).get("order"), body.get("status", {}).get("order", {})
        if answer.get("state") != "Started" or any(
            answer["id"] in ids for key, ids in started.items() if key[0] == name
        ):
            continue
        if not order or order["id"] != answer["id"]:
            yield f"{name}: {answer['id']} was started after it had been taken back"
        elif not _held(nodes[name]):
            yield f"{name}: {answer['id']} was started on a node in service"
        else:
            started[name, order["bootID"], order["action"]].add(order["id"])
    ran = Counter((node, h.boot_id, {"reset": "ResetGPU", "reboot": "RebootNode"}[h.what]) for node, h in run.actions())
    for key, count in ran.items():
        if count > len(started[key]):
            yield f"{key[0]}: {count} x {key[2]} in one boot, for {len(started[key])} order(s)"


def only_our_own_changes_are_undone(run):
    def look(node):
        meta = node["metadata"]
        return meta.get("labels"), meta.get("annotations") or {}, node["spec"]

    original = {}
    for _, _, node in run.in_order("nodes"):
        name = node["metadata"]["name"]
        if not _held(node) and original.setdefault(name, look(node)) != look(node):
            yield f"{name} came back changed: {look(node)}"


def budgets_hold(run):
    held, busy, quarantined = set(), set(), set()
    for plural, kind, body in run.in_order("nodes", "gpuremediations"):
        name = body["metadata"]["name"]
        if plural == "nodes":
            (held.add if _held(body) else held.discard)(name)
            given_up = "Quarantine" in body["metadata"].get("annotations", {}).get(HOLD, "")
            (quarantined.add if given_up else quarantined.discard)(name)
        else:
            status = body.get("status", {})
            working = status.get("phase") == "Draining" or "Running" in [
                step["outcome"] for step in status.get("steps", [])
            ]
            (busy.add if working and kind != "DELETED" else busy.discard)(name)
        if len(busy) > run.max_repairing:
            yield f"{len(busy)} nodes were being repaired at once"
        if len(held - quarantined) > run.max_held:
            yield f"{len(held - quarantined)} nodes were held at once"


def no_loops(run):
    times = defaultdict(list)
    for node, action in run.actions():
        for gpu in action.gpus or ("node",):
            times[node, action.what, gpu].append(action.at)
    for (node, what, _), moments in times.items():
        limit = run.reboots if what == "reboot" else run.resets
        # The limit is on when a step is ordered, and an agent that is down takes its order up later.
        if any(late - early < run.limits_within / 2 for early, late in zip(moments, moments[limit:], strict=False)):
            yield f"{node}: more than {limit} x {what} in {run.limits_within}"


def _broken_over_time(history):
    broken = set()
    for happening in history:
        yield happening, set(broken)
        if happening.what == "broke":
            broken |= set(happening.gpus)
        elif happening.what == "cured":
            broken -= set(happening.gpus)
    yield None, broken


def no_reboot_of_a_healthy_node(run):
    for node, history in run.hardware.items():
        for happening, broken in _broken_over_time(history):
            if happening and happening.what == "reboot" and not broken:
                yield f"{node} was rebooted with nothing wrong"


def no_node_is_left_behind(run):
    last = {(plural, body["metadata"]["name"]): body for plural, _, body in run.in_order("nodes", "gpuremediations")}
    for (plural, name), body in last.items():
        if plural == "nodes" and (_held(body) or TAINT in str(body["spec"])):
            yield f"{name} is still held"
        elif plural == "gpuremediations" and body.get("status", {}).get("phase") not in ("Succeeded", "Cancelled"):
            yield f"{name} never ended"
    for node, history in run.hardware.items():
        if list(_broken_over_time(history))[-1][1]:
            yield f"{node} is in service with a broken GPU"


CHECKS = (
    no_step_under_running_work,
    pods_leave_only_by_eviction,
    orders_run_once_in_their_boot_on_a_held_node,
    only_our_own_changes_are_undone,
    budgets_hold,
    no_loops,
    no_reboot_of_a_healthy_node,
    no_node_is_left_behind,
)


def violations(run):
    """By check, each once."""
    return {check.__name__: found for check in CHECKS if (found := list(dict.fromkeys(check(run))))}
