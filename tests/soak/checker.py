"""Holds a run against the promises. It imports nothing from gpumend, and reads only raw events and machines' logs."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import timedelta

HOLD, TAINT = "gpumend.dev/hold", "gpumend.dev/unhealthy"
TRAINING, NEIGHBOURS = "training", "neighbours"
"""The namespace of the multi-node Jobs, and that of the pods which share their nodes."""


@dataclass
class Stall:
    """A time in which all of a Job's ranks waited for one."""

    job: str
    hung: bool
    """Whether that rank slept. If not, it was working."""
    nodes: list
    pods: set
    """The ranks' UIDs."""
    awaited: str
    """That rank's node."""
    began: int
    ended: int
    """Both are resourceVersions."""


@dataclass
class Run:
    events: list
    """(plural, event type, object), for Nodes, tenants' Pods, GpuHealths, GpuRemediations and GpuJobIncidents."""
    hardware: dict
    """Each node's happenings."""
    max_repairing: int
    max_held: int
    """Not counting quarantined nodes."""
    reboots: int
    resets: int
    limits_within: timedelta
    stalls: list

    def in_order(self, *plurals):
        """etcd numbers all writes in one sequence."""
        chosen = (event for event in self.events if event[0] in plurals)
        return sorted(chosen, key=lambda event: _version(event[2]))

    def actions(self):
        return [(node, h) for node, history in self.hardware.items() for h in history if h.what in ("reset", "reboot")]


def _version(body):
    return int(body["metadata"]["resourceVersion"])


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


def _incidents(run, stall):
    """Every version of each incident of the job that opened between this stall's start and the next one's, by UID."""
    later = [other.began for other in run.stalls if other.job == stall.job and other.began > stall.began]
    versions = defaultdict(list)
    for _, _, body in run.in_order("gpujobincidents"):
        if body["spec"]["workload"]["name"] == stall.job:
            versions[body["metadata"]["uid"]].append(body)
    end = min(later, default=float("inf"))
    return {uid: bodies for uid, bodies in versions.items() if stall.began < _version(bodies[0]) <= end}


def _terminated(run, namespace):
    """The first version of each of the namespace's pods that shows it terminating, by UID."""
    first = {}
    for _, _, pod in run.in_order("pods"):
        if pod["metadata"]["namespace"] == namespace and "deletionTimestamp" in pod["metadata"]:
            first.setdefault(pod["metadata"]["uid"], pod)
    return first


def a_hung_job_is_one_incident_that_names_its_rank(run):
    for stall in run.stalls:
        incidents = list(_incidents(run, stall).values())
        if len(incidents) != 1:
            yield f"{stall.job} had {len(incidents)} incidents for one stall"
        elif stall.hung:
            named = [suspect["node"] for suspect in incidents[0][-1].get("status", {}).get("suspects", [])]
            if named != [stall.awaited]:
                yield f"{stall.job} waited for {stall.awaited}, and its incident names {named}"


def a_hung_job_is_restarted_once(run):
    terminated = _terminated(run, TRAINING)
    for stall in run.stalls:
        statuses = [body.get("status", {}) for bodies in _incidents(run, stall).values() for body in bodies]
        restarts = {status["restart"]["startedAt"] for status in statuses if "restart" in status}
        if len(restarts) != stall.hung:
            yield f"{stall.job} was restarted {len(restarts)} times, and had {'' if stall.hung else 'not '}hung"
        if stall.hung and (left := stall.pods - terminated.keys()):
            yield f"{len(left)} of the ranks of {stall.job} were left hung"


def a_hung_job_takes_no_node_and_no_budget(run):
    """The Jobs' nodes get no other fault."""
    nodes = {node for stall in run.stalls for node in stall.nodes}
    for plural, _, body in run.in_order("nodes", "gpuremediations"):
        if plural == "nodes" and body["metadata"]["name"] in nodes and body["spec"].get("unschedulable"):
            yield f"{body['metadata']['name']} was cordoned"
        elif body["spec"].get("nodeName") in nodes and "admittedAt" in body.get("status", {}):
            yield f"{body['spec']['nodeName']} took a repair slot"


def no_working_rank_is_evicted(run):
    for uid, pod in _terminated(run, TRAINING).items():
        during = (stall for stall in run.stalls if stall.began < _version(pod) <= stall.ended)
        if not any(stall.hung and uid in stall.pods for stall in during):
            yield f"{pod['metadata']['name']} was evicted from a job that was making progress"


def nothing_is_evicted_in_another_namespace(run):
    for pod in _terminated(run, NEIGHBOURS).values():
        yield f"{NEIGHBOURS}/{pod['metadata']['name']} was evicted"


CHECKS = (
    no_step_under_running_work,
    pods_leave_only_by_eviction,
    orders_run_once_in_their_boot_on_a_held_node,
    only_our_own_changes_are_undone,
    budgets_hold,
    no_loops,
    no_reboot_of_a_healthy_node,
    no_node_is_left_behind,
    a_hung_job_is_one_incident_that_names_its_rank,
    a_hung_job_is_restarted_once,
    a_hung_job_takes_no_node_and_no_budget,
    no_working_rank_is_evicted,
    nothing_is_evicted_in_another_namespace,
)


def violations(run):
    """By check, each once."""
    return {check.__name__: found for check in CHECKS if (found := list(dict.fromkeys(check(run))))}
