"""The commands see a node as the planner does. No operator runs here."""

from datetime import UTC, datetime

import pytest

from gpumend.api import keys
from gpumend.cli.state import Listings, cluster_state
from gpumend.kube.resources import LEASES, NODES
from tests.cli.incidents import ago
from tests.cli.test_storm import record, stored
from tests.cluster import eventually

AGENT_LEASES = LEASES.within("gpumend")
OTHERS = "gpuhealths,gpujobincidents,gpumaintenances,gpuremediationpolicies,gpuremediations,nodes,pods,configmaps"


@pytest.fixture(scope="module")
def cluster(idle_cluster):
    return idle_cluster


def states(cli, *flags):
    """Each node's state and reason, on which `status` and `explain` must agree."""
    found = cli("status", "-o", "json", *flags).json
    rows = {each["node"]: (each["state"], each["reason"]) for each in found["nodes"]}
    for node, row in rows.items():
        alone = cli("explain", node, "-o", "json", *flags).json["standing"]
        assert (alone["state"], alone["reason"]) == row
    return rows, found["errors"]


def test_an_agent_whose_lease_has_run_out_is_silent_before_any_operator_says_so(cluster, fleet, cli):
    fleet.policy()
    fleet.node("live")
    fleet.node("quiet")
    cluster.api.patch(AGENT_LEASES, "quiet", {"spec": {"leaseDurationSeconds": 1}})
    eventually(lambda: cli("status", "-o", "json").json["nodes"])
    assert states(cli) == ({"quiet": ("Unknown", "AgentSilent")}, [])


def test_without_the_right_to_list_leases_the_condition_on_the_node_counts(cluster, fleet, cli):
    fleet.policy()
    fleet.node("live")
    fleet.node("quiet")
    silent = {"type": keys.NODE_CONDITION, "status": "Unknown", "reason": "AgentSilent"}
    cluster.api.patch(NODES, "quiet", {"status": {"conditions": [silent]}}, subresource="status")
    for role, rule in (
        ("most", ("--verb=get,list", f"--resource={OTHERS}")),
        ("lease", ("--verb=get", "--resource=leases")),
    ):
        cluster.kubectl("create", "clusterrole", role, *rule)
        cluster.kubectl("create", "clusterrolebinding", role, f"--clusterrole={role}", "--user=few-rights")
    eventually(lambda: cluster.kubectl("auth", "can-i", "get", "leases", "--as=few-rights").returncode == 0)
    assert states(cli, "--as=few-rights") == ({"quiet": ("Unknown", "AgentSilent")}, [])
    assert states(cli, "-n", "not-the-operators")[0] == {"quiet": ("Unknown", "AgentSilent")}


def test_a_rules_min_duration_goes_by_the_clock_of_the_node(cluster, fleet, cli):
    fleet.policy(rules=[{"match": {"minDuration": "30m"}, "steps": ["RebootNode"]}])
    fault = {"id": "f", "kind": "GspTimeout", "severity": "Critical", "remedy": "ResetGPU", "pci": "0000:07:00"}
    for node in ("on-time", "behind"):
        fleet.node(node, faults=[fault | {"source": "KernelLog", "firstSeen": ago(hours=1)}])
    cluster.api.patch(AGENT_LEASES, "behind", {"spec": {"renewTime": ago(hours=1)}})
    advice = {each["node"]: each["advice"] for each in cli("status", "-o", "json").json["nodes"]}
    assert "--step RebootNode" in advice["on-time"]["command"] and "--step ResetGPU" in advice["behind"]["command"]


def test_an_object_that_cannot_be_parsed_is_named_and_hides_no_other():
    nameless = stored("nameless", spec={})
    found = cluster_state(Listings(datetime.now(UTC), records=[record("a", phase="Waiting"), nameless]))
    assert found.errors == ["this release cannot read GpuRemediation nameless"]
    assert [each.name for each in found.nodes["a"].records] == ["a"]
