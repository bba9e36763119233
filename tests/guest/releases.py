"""The scenario that goes from the previous release to this one, with the commands of docs/install.md."""

import gpumend
from gpumend.kube.resources import CRDS, PODS
from tests.guest import previous_release, scenarios
from tests.guest.cluster import Cluster, check, say
from tests.guest.machine import wait_for
from tests.guest.scenarios import AGENT, OPERATOR, back_in_service, steps_of

_NEW_FIELD = "networkTest"
"""One that the previous release's CRDs lack."""


def _await_release(cluster: Cluster, version: str) -> None:
    def runs() -> bool:
        pods = cluster.items(PODS, AGENT) + cluster.items(PODS, OPERATOR)
        tags = [pod["spec"]["containers"][0]["image"].rpartition(":")[2] for pod in pods]
        agent = cluster.health().status.agent
        reports = agent is not None and agent.version == version
        return tags == [version, version] and reports and cluster.running("gpumend", OPERATOR) is not None

    wait_for(f"only {version} runs", runs)
    say(f"ok  agent and operator are {version}")


def _wait_reason(cluster: Cluster, name: str) -> str | None:
    waiting = cluster.repair(name).status.waiting
    return waiting and waiting.reason


def upgrade(cluster: Cluster) -> None:
    """A disruption budget holds a repair of the previous release in its drain while Helm upgrades it."""
    scenarios.admit_agent(cluster)
    scenarios.load_driver(cluster)
    cluster.install(cluster.plane.directory / "previous-release/charts/gpumend")
    scenarios.start_workloads(cluster)
    _await_release(cluster, previous_release.VERSION)
    if "Xid" in cluster.guest.shell("dmesg"):
        (earlier,) = wait_for("an earlier scenario's Xid is looked into", cluster.repairs)
        cluster.follow(earlier)
    wait_for("the operator calls the node healthy", lambda: cluster.condition() == ("True", "NoFault"))
    check("the CRDs are the old ones", _NEW_FIELD not in str(cluster.items(CRDS)))

    pod, resets = cluster.trainer(), cluster.guest.parameter("resets")
    cluster.kubectl("--namespace=tenant", "create", "pdb", "keep", "--selector=app=trainer", "--min-available=1")
    name = cluster.raise_xid()
    wait_for("the drain is refused", lambda: _wait_reason(cluster, name) == "EvictionRefused")
    before = cluster.repairs()

    cluster.shell(previous_release.UPGRADE)
    check("the hook brought the CRDs up to date", _NEW_FIELD in str(cluster.items(CRDS)))
    _await_release(cluster, gpumend.__version__)
    same = cluster.repair(name).metadata.uid == before[name].metadata.uid
    check("the repair and its cordon outlived the upgrade", same and cluster.held())
    check("the disruption budget held", cluster.trainer() == pod)
    cluster.kubectl("--namespace=tenant", "delete", "pdb", "keep")

    repair = cluster.follow(name)
    once = (steps_of(repair), cluster.guest.parameter("resets")) == (["ResetGPU Succeeded"], resets + 1)
    check("this release finished it, with one reset", once, repair.status.steps)
    check("no second repair began", cluster.repairs().keys() == before.keys(), cluster.repairs().keys())
    back_in_service(cluster, repair, pod)
