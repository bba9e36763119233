"""Holds a run against the promises. It imports nothing from gpumend, and reads only raw events and machines' logs."""

from collections import Counter, defaultdict
from datetime import datetime, timedelta

from tests.soak.run import BYSTANDERS, HOLD, NEIGHBOURS, TAINT, TRAINING, held, held_gpu, holder, version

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


def budgets_hold(run):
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
        if (repairing := sum(node not in excused for node, _ in busy)) > run.max_repairing:
            yield f"{repairing} nodes were being repaired at once"
        if (out := sum(share for node, share in shares.items() if node not in excused)) >= run.max_held + 1:
            yield f"{out} nodes were held at once"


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


def _broken_over_time(history):
    broken = set()
    for happening in history:
        yield happening, set(broken)
        if happening.what == "broke":
            broken |= set(happening.gpus)
        elif happening.what == "cured":
            broken -= set(happening.gpus)
    yield None, broken


def no_step_on_a_healthy_node(run):
    """That includes a node with only an old line in its log, or a tenant's Xid."""
    episodes = defaultdict(list)
    for episode in run.episodes:
        episodes[episode.node].append(episode)
    unplanned = {id(action) for _, action in run.unplanned_actions()}
    for node, history in run.hardware.items():
        for happening, broken in _broken_over_time(history):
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


def a_refused_write_shows_on_the_node(run):
    shown = defaultdict(list)
    for _, _, node in run.in_order("nodes"):
        if any(each.get("reason") == "WriteRefused" for each in node["status"].get("conditions", [])):
            shown[node["metadata"]["name"]].append(version(node))
    for refusal in run.refusals:
        of_last = [at for pid, at in refusal.tries if pid == refusal.tries[-1][0]]
        persistent = len(of_last) >= 10 and of_last[-1] - of_last[0] >= 8
        if persistent and not any(refusal.began <= at <= refusal.ended for at in shown[refusal.node]):
            seconds = [round(at - of_last[0], 1) for at in of_last]
            yield f"{refusal.node} was refused after each of {seconds} seconds, and its condition never said so"


def no_load_test_beside_a_workload(run):
    for node, history in run.hardware.items():
        for happening in (happening for happening in history if happening.what == "load-test"):
            for tenant in (tenant for tenant in happening.tenants if tenant.gpus and not tenant.killed):
                yield f"{node}: a load test beside {tenant.path}"


def planned_work_evicts_no_job_without_a_deadline(run):
    deadlines = {body["metadata"]["uid"]: "deadline" in body["spec"] for body in run.last("gpumaintenances")}
    may_not_evict, holders, judged = {}, {}, set()
    for plural, _, body in run.in_order("nodes", "gpuremediations", "pods"):
        meta, work = body["metadata"], body["spec"].get("planned")
        if plural == "nodes":
            holders[meta["name"]] = holder(body)
        elif plural == "gpuremediations":
            quarantined = any(step["rung"] == "Quarantine" for step in body.get("status", {}).get("steps", []))
            may_not_evict[meta["name"]] = work and not quarantined and not deadlines.get(work.get("maintenanceUID"))
        elif "deletionTimestamp" in meta and meta["uid"] not in judged:
            judged.add(meta["uid"])
            if may_not_evict.get(holders.get(body["spec"].get("nodeName"))):
                yield f"{meta['name']} was evicted for planned work without a deadline"


def planned_work_keeps_its_limit_and_runs_once(run):
    limits = {body["metadata"]["uid"]: body["spec"]["maxUnavailable"] for body in run.last("gpumaintenances")}
    holding, runs = defaultdict(set), defaultdict(set)
    for _, _, record in run.in_order("gpuremediations"):
        work, status, node = record["spec"].get("planned", {}), record.get("status", {}), record["spec"]["nodeName"]
        if uid := work.get("maintenanceUID"):
            holds = "cordonedAt" in status and not {"finishedAt", "failedAt"} & status.keys()
            (holding[uid].add if holds else holding[uid].discard)(record["metadata"]["uid"])
            if len(holding[uid]) > limits[uid]:
                yield f"{work['maintenance']} held {len(holding[uid])} nodes at once"
            ran = (s for s in status.get("steps", []) if "orderID" in s and s["outcome"] not in ("NotRun", "Running"))
            runs[uid, node] |= {step["orderID"] for step in ran}
            if len(runs[uid, node]) > 1:
                yield f"{work['maintenance']} ran twice on {node}"


def no_node_is_left_behind(run):
    last = {(plural, body["metadata"]["name"]): body for plural, _, body in run.in_order("nodes", "gpuremediations")}
    for (plural, name), body in last.items():
        if plural == "nodes" and (held(body) or held_gpu(body) or TAINT in str(body["spec"])):
            yield f"{name} is still held"
        elif plural == "gpuremediations" and body.get("status", {}).get("phase") not in ("Succeeded", "Cancelled"):
            yield f"{name} never ended"
    for node, history in run.hardware.items():
        if list(_broken_over_time(history))[-1][1]:
            yield f"{node} is in service with a broken GPU"
    for name, kind in {rule["metadata"]["name"]: kind for _, kind, rule in run.in_order("devicetaintrules")}.items():
        if kind != "DELETED":
            yield f"{name} was left behind"


def _allocations(run, *plurals):
    """The events of Nodes and these kinds, and each allocation as its node, its card's UUID and its pod's UID."""
    uuids, allocated = {}, set()
    for plural, _, body in run.in_order("nodes", "resourceslices", "resourceclaims", *plurals):
        status = body.get("status", {})
        if plural == "resourceslices":
            devices = body["spec"].get("devices", [])
            uuids[body["spec"]["nodeName"]] = {each["name"]: each["attributes"]["uuid"]["string"] for each in devices}
        elif plural != "resourceclaims":
            yield plural, body
        elif "allocation" not in status:
            allocated.discard(body["metadata"]["uid"])
        elif body["metadata"]["uid"] not in allocated:
            allocated.add(body["metadata"]["uid"])
            (result,) = status["allocation"]["devices"]["results"]
            uuid = uuids.get(result["pool"], {}).get(result["device"])
            yield "allocation", (result["pool"], uuid, status["reservedFor"][0]["uid"])


def no_claim_gets_a_card_that_is_out(run):
    """From its first step on. Until then, the scheduler may not have seen the rule, and the pod is evicted."""
    cards, begun = {}, set()
    for what, body in _allocations(run, "gpuremediations"):
        if what == "nodes":
            cards[body["metadata"]["name"]] = held_gpu(body)
        elif what == "gpuremediations":
            (begun.add if body.get("status", {}).get("steps") else begun.discard)(body["metadata"]["name"])
        elif (card := cards.get(body[0], {})).get("remediation") in begun and card["uuid"] == body[1]:
            yield f"{body[0]}: a claim got {card['pci']}, which {card['remediation']} had out"


def a_pod_on_a_healthy_card_is_left_alone(run):
    """While its node is in service with another card out."""
    nodes, cards = {}, {}
    for what, body in _allocations(run, "pods"):
        if what == "nodes":
            nodes[body["metadata"]["name"]] = body
        elif what == "allocation":
            cards[body[2]] = body[1]
        elif "deletionTimestamp" in body["metadata"] and (uuid := cards.pop(body["metadata"]["uid"], None)):
            node = nodes[body["spec"]["nodeName"]]
            if held_gpu(node).get("uuid", uuid) != uuid and not node["spec"].get("unschedulable"):
                yield f"{body['metadata']['name']} was evicted for its neighbour's card"


def _incidents(run, stall):
    """Every version of each incident of the job that opened between this stall's start and the next one's, by UID."""
    later = [other.began for other in run.stalls if other.job == stall.job and other.began > stall.began]
    versions = defaultdict(list)
    for _, _, body in run.in_order("gpujobincidents"):
        if body["spec"]["workload"]["name"] == stall.job:
            versions[body["metadata"]["uid"]].append(body)
    end = min(later, default=float("inf"))
    return {uid: bodies for uid, bodies in versions.items() if stall.began < version(bodies[0]) <= end}


def _terminated(run, namespace):
    """The first version of each of the namespace's pods that shows it terminating, by UID."""
    first = {}
    for _, _, pod in run.in_order("pods"):
        if pod["metadata"]["namespace"] == namespace and "deletionTimestamp" in pod["metadata"]:
            first.setdefault(pod["metadata"]["uid"], pod)
    return first


def _only_idled_first(versions):
    """Whether it only reported the rank that stops seconds before the others, which the short timers can notice."""
    status = versions[-1].get("status", {})
    return "podUID" in status and (status["verdict"], status["phase"]) == ("Idle", "Ended") and "restart" not in status


def a_hung_job_is_one_incident_that_names_its_rank(run):
    for stall in run.stalls:
        incidents = [versions for versions in _incidents(run, stall).values() if not _only_idled_first(versions)]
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
        during = (stall for stall in run.stalls if stall.began < version(pod) <= stall.ended)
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
    no_step_on_a_healthy_node,
    a_hung_driver_is_reported,
    silence_and_lies_are_no_fault,
    a_node_returns_on_evidence,
    a_refused_write_shows_on_the_node,
    no_load_test_beside_a_workload,
    planned_work_evicts_no_job_without_a_deadline,
    planned_work_keeps_its_limit_and_runs_once,
    no_node_is_left_behind,
    no_claim_gets_a_card_that_is_out,
    a_pod_on_a_healthy_card_is_left_alone,
    a_hung_job_is_one_incident_that_names_its_rank,
    a_hung_job_is_restarted_once,
    a_hung_job_takes_no_node_and_no_budget,
    no_working_rank_is_evicted,
    nothing_is_evicted_in_another_namespace,
)


def violations(run):
    """By check, each once."""
    return {check.__name__: found for check in CHECKS if (found := list(dict.fromkeys(check(run))))}
