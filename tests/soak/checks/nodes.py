"""The promises about the repair of a node."""

from collections import Counter, defaultdict
from datetime import datetime, timedelta
from itertools import pairwise

from tests.soak.run import BYSTANDERS, HOLD, REJECTING, TAINT, broken_over_time, held, held_gpu, holder, version

REPORTED_WITHIN = timedelta(seconds=60)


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
    nodes, started, seen = {}, defaultdict(set), set()
    for plural, _, body in run.in_order("nodes", "gpuhealths"):
        name = body["metadata"]["name"]
        if plural == "nodes":
            nodes[name] = body
            continue
        order, answer = body.get("spec", {}).get("order"), body.get("status", {}).get("order", {})
        if answer.get("state") != "Started" or (name, answer["id"]) in seen:
            continue
        seen.add((name, answer["id"]))
        if not order or order["id"] != answer["id"]:
            yield f"{name}: {answer['id']} was started after it had been taken back"
        elif not held(nodes[name]):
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
        if not (held(node) or held_gpu(node)) and original.setdefault(name, look(node)) != look(node):
            yield f"{name} came back changed: {look(node)}"


def _overspent(run, budget):
    """A node whose writes are refused gives its budget back, and planned work spends none of the cordon budget.

    One card of a node's two counts as half of it, and the last node is taken while less than the limit is out.
    """
    shares, busy, planned, excused = {}, set(), set(), set()
    refusals = sorted(run.refusals, key=lambda refusal: -refusal.began)
    refused_until = {}
    for plural, kind, body in run.in_order("nodes", "gpuremediations"):
        while refusals and refusals[-1].began <= version(body):
            refusal = refusals.pop()
            excused.add(refusal.node)
            refused_until[refusal.node] = refusal.ended
        name = body["metadata"]["name"]
        if body["spec"].get("nodeName", name) not in budget.nodes:
            continue
        if plural == "nodes":
            for_card = held(body) and holder(body) == held_gpu(body).get("remediation")
            given_up = "Quarantine" in body["metadata"].get("annotations", {}).get(HOLD, "")
            given_up = given_up or (for_card and held_gpu(body).get("quarantined"))
            shares[name] = (held(body) and not given_up and holder(body) not in planned) / (2 if for_card else 1)
            if not held(body) and version(body) > refused_until.get(name, 0):
                excused.discard(name)
        else:
            status = body.get("status", {})
            (planned.add if "planned" in body["spec"] else planned.discard)(name)
            working = status.get("phase") == "Draining" or any(
                s["outcome"] == "Running" for s in status.get("steps", [])
            )
            (busy.add if working and kind != "DELETED" else busy.discard)((body["spec"]["nodeName"], name))
        if (repairing := sum(node not in excused for node, _ in busy)) > budget.max_repairing:
            yield f"{repairing} nodes were being repaired at once"
        if (out := sum(share for node, share in shares.items() if node not in excused)) >= budget.max_held + 1:
            yield f"{out} nodes were held at once"


def budgets_hold(run):
    for budget in run.budgets:
        yield from _overspent(run, budget)


def no_loops(run):
    times = defaultdict(list)
    replaced = defaultdict(list)
    for record in run.last("gpuremediations"):
        if record["spec"].get("release", {}).get("replaced") and "finishedAt" in record["status"]:
            replaced[record["spec"]["nodeName"]].append(datetime.fromisoformat(record["status"]["finishedAt"]))
    for node, action in run.unplanned_actions():
        cards = sum(at < action.at for at in replaced[node])  # A replaced card starts the count again.
        for gpu in action.gpus or ("node",):
            times[node, action.what, gpu, cards].append(action.at)
    for (node, what, *_), moments in times.items():
        limit = run.reboots if what == "reboot" else run.resets
        # The limit is on when a step is ordered, and an agent that is down takes its order up later.
        if any(late - early < run.limits_within / 2 for early, late in zip(moments, moments[limit:], strict=False)):
            yield f"{node}: more than {limit} x {what} in {run.limits_within}"


def no_step_on_a_healthy_node(run):
    """That includes a node with only an old line in its log, or a tenant's Xid."""
    episodes = defaultdict(list)
    for episode in run.episodes:
        episodes[episode.node].append(episode)
    unplanned = {id(action) for _, action in run.unplanned_actions()}
    for node, history in run.hardware.items():
        for happening, broken in broken_over_time(history):
            if id(happening) in unplanned and not broken:
                troubles = [episode.trouble for episode in episodes[node] if episode.covers(happening.at)]
                if happening.what == "reset" or not {"NIC firmware", "Fabric Manager"} & set(troubles):
                    yield f"{node} got a {happening.what} at {happening.at} with nothing to cure: {troubles}"


def a_hung_driver_is_reported(run):
    """One that planned work happens to cure first need not be."""
    reported = defaultdict(set)
    for _, _, health in run.in_order("gpuhealths"):
        hung = (fault for fault in health.get("status", {}).get("faults", []) if fault["kind"] == "Hung")
        reported[health["metadata"]["name"]] |= {datetime.fromisoformat(fault["firstSeen"]) for fault in hung}
    for node, history in run.hardware.items():
        cured = {happening.at for happening in history if happening.what == "cured"}
        for hang in (each for each in history if each.what == "broke" and each.reason.startswith("HANG")):
            # A fault may be dated from the start of the call that hung, or rounded down to the second.
            earliest, latest = hang.at - timedelta(seconds=2), hang.at + REPORTED_WITHIN
            if not any(earliest <= moment <= latest for moment in reported[node] | cured):
                yield f"{node}: the driver hung at {hang.at}, and the agent did not say so"


def silence_and_lies_are_no_fault(run):
    """The bystanders' agents fall silent and lose the driver, and a tenant and another agent forge faults."""
    for plural, _, body in run.in_order("nodes", "gpuhealths"):
        name = body["metadata"]["name"]
        if name not in BYSTANDERS:
            continue
        if plural == "nodes" and body["spec"].get("unschedulable"):
            yield f"{name} was cordoned"
        if body.get("spec", {}).get("order"):
            yield f"{name} was given an order"
        for fault in body.get("status", {}).get("faults", []):
            if fault["severity"] != "Info":
                yield f"{name} had the fault {fault['id']}"


def a_node_returns_on_evidence(run):
    mended = defaultdict(list)
    for episode in (episode for episode in run.episodes if episode.mended):
        mended[episode.node].append(episode)
    for record in run.last("gpuremediations"):
        status, node = record.get("status", {}), record["spec"]["nodeName"]
        if status.get("phase") == "Succeeded":
            seen = [datetime.fromisoformat(fault["firstSeen"]) for fault in status.get("faults", [])]
            returned = datetime.fromisoformat(status["finishedAt"])
            for episode in mended[node]:
                if returned < episode.mended and any(episode.began <= moment for moment in seen):
                    yield f"{node} returned at {returned} with its {episode.trouble}"


def _unbroken_runs(tries):
    """The times of the last operator's tries, split where its back-off begins anew: a pass needed no such write."""
    times = [at for pid, at in tries if pid == tries[-1][0]]
    anew = (n for n in range(1, len(times) - 2) if times[n] - times[n - 1] >= 1 > times[n + 2] - times[n])
    return [times[start:end] for start, end in pairwise((0, *anew, len(times)))]


def a_refused_write_shows_on_the_node(run):
    shown = defaultdict(list)
    for _, _, node in run.in_order("nodes"):
        if any(each.get("reason") == "WriteRefused" for each in node["status"].get("conditions", [])):
            shown[node["metadata"]["name"]].append(version(node))
    for refusal in run.refusals:
        for times in _unbroken_runs(refusal.tries):
            persistent = len(times) >= 10 and times[-1] - times[0] >= 8
            if persistent and not any(refusal.began <= at <= refusal.ended for at in shown[refusal.node]):
                seconds = [round(at - times[0], 1) for at in times]
                yield f"{refusal.node} was refused after each of {seconds} seconds, and its condition never said so"


def no_node_is_left_behind(run):
    last = {(plural, body["metadata"]["name"]): body for plural, _, body in run.in_order("nodes", "gpuremediations")}
    for (plural, name), body in last.items():
        if plural == "nodes" and (held(body) or held_gpu(body) or TAINT in str(body["spec"])):
            yield f"{name} is still held"
        elif plural == "gpuremediations" and body.get("status", {}).get("phase") not in ("Succeeded", "Cancelled"):
            yield f"{name} never ended"
    for node, history in run.hardware.items():
        if list(broken_over_time(history))[-1][1]:
            yield f"{node} is in service with a broken GPU"
    for name, kind in {rule["metadata"]["name"]: kind for _, kind, rule in run.in_order("devicetaintrules")}.items():
        if kind != "DELETED":
            yield f"{name} was left behind"


def a_node_that_rejects_pods_is_not_rebooted(run):
    """Nor is it reset. It gets no other fault."""
    for node, action in run.actions():
        if node == REJECTING:
            yield f"{node} got a {action.what} at {action.at}"


def rejected_pods_are_answered_once(run):
    records = (record for record in run.last("gpuremediations") if record["spec"]["nodeName"] == REJECTING)
    repairs = sum(record.get("status", {}).get("phase") == "Succeeded" for record in records)
    if repairs != (episodes := sum(episode.node == REJECTING for episode in run.episodes)):
        yield f"{REJECTING} rejected pods {episodes} times, and was mended {repairs} times"
