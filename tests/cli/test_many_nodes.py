"""`approve` and `release` for several nodes."""

import pytest
import typer

from gpumend.cli.arguments.selectors import parse_selector
from gpumend.sandbox.hardware import Cure, Symptom


@pytest.mark.parametrize(
    ("text", "matches"),
    [
        ("pool=a", True),
        ("pool==a, example.com/rack != r1", False),
        ("example.com/rack in (r1, r2),pool", True),
        ("pool notin (a,b)", False),
        ("zone!=b,!zone,flag=", True),
        ("!pool", False),
    ],
)
def test_a_selector_means_what_it_means_to_kubectl(text, matches):
    assert parse_selector(text).matches({"pool": "a", "example.com/rack": "r1", "flag": ""}) == matches


@pytest.mark.parametrize("text", ["", " ", "pool=a,", "=a", "pool in (a", "pool>1", "a=b=c", "a=" + "b" * 64])
def test_a_selector_that_cannot_be_read_selects_nothing(text):
    with pytest.raises(typer.BadParameter):
        parse_selector(text)


def test_one_prompt_shows_every_node_and_one_failure_stops_no_other(cluster, pool, cli, user):
    pool.policy(mode="Approve", limits={"reboots": 0})
    first, second, well = pool.add(3)
    approver, ours = user("approver"), f"--selector=pool={pool.name}"
    assert "none waits for approval" in cli("approve", ours, code=2).err
    for node in (first, second):
        pool.strike(node, Symptom.XID_119, Cure.NOTHING)
    for node in (first, second):
        cluster.record(node.name, "Approval")

    assert "matches no GPU node" in cli("approve", "-l", "pool=typo", code=2).err
    for words in ((), (first.name, ours), (first.name, "job/train")):
        assert "Invalid value" in cli("approve", *words, code=2).err
    assert "gpumend-approver" in cli("approve", ours, "-y", user("on-call"), code=2).err
    asked = cli("approve", ours, approver, stdin="n\n", code=2).err
    assert asked.count("Go on?") == 1 and first.name in asked and second.name in asked and well.name not in asked
    assert cluster.records(first.name)[0].spec.approval is None

    done = cli("approve", first.name, "typo", well.name, second.name, "-o", "json", approver, stdin="y\n", code=1)
    results = {each["node"]: each["ok"] for each in done.json["results"]}
    assert results == {first.name: True, second.name: True, well.name: False, "typo": False}
    assert "Left out: typo" in done.err
    for node in (first, second):
        cluster.record(node.name, "Quarantined")

    cluster.call(second.machine.treat, Cure.NOTHING)
    shown = cli("release", ours, user("on-call"), stdin="y\n", code=1).out
    assert f"{first.name} was not released" in shown and f"{second.name} is in service" in shown
    assert "did not work for 1 of 2 nodes" in shown
    assert [cluster.node(node.name).cordoned for node in (first, second)] == [True, False]
    assert "no open repair" in cli("release", second.name, well.name, code=2).err
