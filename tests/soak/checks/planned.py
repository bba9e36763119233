"""The promises about planned work."""

from collections import Counter, defaultdict

from tests.soak.run import holder

COMPLETED, FOUND_A_FAULT = "Completed", "found a fault"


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


def endings(run, nodes=None):
    """How many turns of planned work ended in each way, on these nodes or on all.

    A test that finds a fault hands its node to a repair, and has run to its end too.
    """
    tests = (work for work in run.last("gpumaintenances") if work["spec"]["step"] in ("Test", "NetworkTest"))
    found = {(t["metadata"]["uid"], each["node"]) for t in tests for each in t.get("status", {}).get("failed", [])}
    turns = (record for record in run.last("gpuremediations") if "planned" in record["spec"])
    counts = Counter()
    for turn in sorted(turns, key=lambda turn: turn["metadata"]["creationTimestamp"], reverse=True):
        node, status = turn["spec"]["nodeName"], turn.get("status", {})
        ending = COMPLETED if status.get("phase") == "Succeeded" else status.get("reason")
        if (key := (turn["spec"]["planned"].get("maintenanceUID"), node)) in found:
            found.remove(key)
            ending = FOUND_A_FAULT
        counts[ending] += nodes is None or node in nodes
    return +counts


def share_that_ended(counts):
    return (counts[COMPLETED] + counts[FOUND_A_FAULT]) / max(counts.total(), 1)


def most_planned_work_runs_to_its_end(run):
    """Or else the other promises about it would hardly have been tried."""
    if (share := share_that_ended(counts := endings(run))) <= 0.5:
        yield f"only {share:.0%} of the turns did: {dict(counts)}"


def a_network_test_convicts_only_the_bad_link(run):
    convicted = defaultdict(set)
    for _, _, body in run.in_order("gpumaintenances"):
        test = body.get("status", {}).get("networkTest", {})
        convicted[body["metadata"]["name"]] |= {each["node"] for each in test.get("convicted", [])}
    for name, planted in run.bad_links.items():
        if convicted[name] != planted:
            yield f"{name} convicted {sorted(convicted[name])}, and the bad links were on {sorted(planted)}"
