"""The promises about a rack, whose nodes get no faults but those of their NVLinks."""

from datetime import datetime, timedelta

from tests.soak.run import LINK_DOWN, RACK, broken_over_time


def an_echo_or_a_switch_costs_no_gpu_a_step(run):
    """Only the GPU whose own link went down is reset, and nothing is rebooted."""
    for node in RACK:
        for happening, broken in broken_over_time(run.hardware[node]):
            what = happening and happening.what
            if what == "reboot" or (what == "reset" and not broken.issuperset(happening.gpus)):
                yield f"{node} got a {what} of {happening.gpus} at {happening.at}, with only {sorted(broken)} broken"


def an_echo_or_a_switch_costs_no_pod(run):
    own_links = [episode for episode in run.episodes if episode.trouble == LINK_DOWN]
    judged = set()
    for _, _, pod in run.in_order("pods"):
        meta, node = pod["metadata"], pod["spec"].get("nodeName")
        if node in RACK and "deletionTimestamp" in meta and meta["uid"] not in judged:
            judged.add(meta["uid"])
            grace = timedelta(seconds=meta.get("deletionGracePeriodSeconds", 0))
            evicted = datetime.fromisoformat(meta["deletionTimestamp"]) - grace  # Rounded down to the second.
            moments = (evicted, evicted + timedelta(seconds=1))
            if not any(episode.node == node and any(map(episode.covers, moments)) for episode in own_links):
                yield f"{meta['name']} was evicted from {node}, which had lost no link of its own"
