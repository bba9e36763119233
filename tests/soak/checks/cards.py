"""The promises about one card that is taken out of its node."""

from tests.soak.run import held_gpu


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
