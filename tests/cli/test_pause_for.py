"""`pause --for`."""

import pytest

from gpumend.api import keys
from gpumend.kube.resources import CONFIG_MAPS
from gpumend.sandbox.hardware import Cure, Symptom


@pytest.mark.usefixtures("unpaused_afterwards")
def test_a_pause_ends_by_itself_and_leaves_a_later_one_alone(cluster, pool, cli, user):
    def pauses():
        status = cli("status", "-o", "json").json
        fleet = [notice.get("until") for notice in status["notices"] if notice["reason"] == "Paused"]
        return fleet, node.name in status["pausedNodes"], status["pausedUntil"].get(node.name)

    pool.policy()
    node, on_call = pool.node(), user("on-call")
    assert "at least 1s" in cli("pause", "--for=0s", code=2).err
    ends = [cli("pause", *what, "--for=2h", "-o", "json", on_call).json["until"] for what in ((), (node.name,))]
    assert pauses() == ([ends[0]], True, ends[1])
    shown = cli("status").out
    assert "That ends in " in shown and " left)" in shown
    assert "paused for longer already" in cli("pause", node.name, "--for=1h", code=2).err
    pool.strike(node, Symptom.XID_119, Cure.RESET)
    assert cluster.record(node.name, "Paused").status.waiting.wire()["until"] == ends[1]

    cli("resume", node.name)
    cli("pause", node.name, "--for=1s")
    cli("pause", "--for=1s", on_call)
    cluster.record(node.name, "Succeeded")
    assert pauses() == ([], False, None)
    assert "was not paused" in cli("resume").out

    cluster.kubectl("annotate", "--overwrite", "node", node.name, f"{keys.PAUSED}=by hand")
    cluster.api.patch(CONFIG_MAPS.within("gpumend"), keys.PAUSE_CONFIG_MAP, {"data": {"pause.user.on-call": "by hand"}})
    assert pauses() == ([None], True, None)
    cli("resume", node.name)
    cli("resume", on_call)
    assert cluster.node(node.name).annotations == {}
    assert cluster.api.get(CONFIG_MAPS.within("gpumend"), keys.PAUSE_CONFIG_MAP)["data"].keys() == {"resumedAt"}
