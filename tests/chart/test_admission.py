"""A node speaks only for itself, only the operator orders, and only an approver approves."""

from collections.abc import Awaitable, Callable

import pytest

from gpumend.api import keys
from gpumend.api.base import Json
from gpumend.controller import permissions
from gpumend.kube.client import Api, ApiError
from gpumend.kube.resources import CONFIG_MAPS, HEALTHS, INCIDENTS, LEASES, NODES, PODS, REMEDIATIONS, SERVICE_ACCOUNTS
from gpumend.sandbox.control_plane import ControlPlane
from tests.chart.helm import OPERATOR, call, eventually, succeed

Request = Callable[[Api], Awaitable[object]]
OUR_LEASES = LEASES.within("gpumend")
OUR_INCIDENTS = INCIDENTS.within("gpumend")
ORDER = {"order": {"id": "1", "action": "RebootNode", "bootID": "b"}}


def health(name: str, **fields: Json) -> Json:
    return {"apiVersion": keys.API_VERSION, "kind": "GpuHealth", "metadata": {"name": name}, **fields}


def repair(name: str, **spec: object) -> Json:
    metadata = {"name": name}
    return {
        "apiVersion": keys.API_VERSION,
        "kind": "GpuRemediation",
        "metadata": metadata,
        "spec": {"nodeName": "n", **spec},
    }


def refusal(plane: ControlPlane, request: Request, **who: str) -> str:
    """Empty if the request went through."""
    try:
        call(plane, request, **who)
    except ApiError as error:
        assert error.status == 403, error
        return str(error)
    return ""


def agent_token(plane: ControlPlane, node: str | None) -> str:
    """The token that the kubelet of this node would give its agent; with None, one that is bound to no pod."""

    async def issue(api: Api) -> str:
        spec = {}
        if node:
            await api.create(NODES, {"metadata": {"name": node}})
            pod = {"nodeName": node, "serviceAccountName": "gpumend-agent", "containers": [{"name": "a", "image": "a"}]}
            await api.create(PODS.within("gpumend"), {"metadata": {"name": node}, "spec": pod})
            spec = {"boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": node}}
        path = SERVICE_ACCOUNTS.within("gpumend").path("gpumend-agent", "token")
        return (await api.request("POST", path, {"spec": spec}))["status"]["token"]

    return call(plane, issue)


@pytest.fixture(scope="module")
def guarded(installed: ControlPlane) -> ControlPlane:
    def dry_run(api: Api) -> Awaitable[Json]:
        return api.request("POST", HEALTHS.path(), health("probe", spec=ORDER), params={"dryRun": "All"})

    def approve(api: Api) -> Awaitable[Json]:
        body = repair("probe", approval={"upTo": "ResetGPU", "by": "nobody"})
        return api.request("POST", REMEDIATIONS.path(), body, params={"dryRun": "All"})

    def in_force() -> bool:
        try:
            return bool(refusal(installed, dry_run) and refusal(installed, approve))
        except AssertionError:  # The CRDs are not served yet.
            return False

    for role, user in (("viewer", "vera"), ("on-call", "oscar"), ("approver", "ada")):
        bind = ("create", "clusterrolebinding", user, f"--clusterrole=gpumend-{role}", f"--user={user}")
        succeed(installed.run("kubectl", *bind))
    eventually(in_force, "the admission policies are in force")
    call(installed, lambda api: api.create(HEALTHS, health("other")))
    call(installed, lambda api: api.create(OUR_LEASES, {"metadata": {"name": "other"}}))
    return installed


@pytest.fixture(scope="module")
def token(guarded: ControlPlane) -> str:
    return agent_token(guarded, "mine")


def test_an_agent_writes_its_own_status_and_lease(guarded, token):
    async def work(api: Api) -> Json:
        owner = {
            "apiVersion": "v1",
            "kind": "Node",
            "name": "mine",
            "uid": (await api.get(NODES, "mine"))["metadata"]["uid"],
        }
        await api.create(HEALTHS, health("mine") | {"metadata": {"name": "mine", "ownerReferences": [owner]}})
        await api.create(OUR_LEASES, {"metadata": {"name": "mine"}})
        await api.patch(OUR_LEASES, "mine", {"spec": {"holderIdentity": "mine"}})
        return await api.patch(
            HEALTHS, "mine", health("mine", status={"bootID": "b"}), subresource="status", kind="apply"
        )

    assert call(guarded, work, token=token)["status"]["bootID"] == "b"


@pytest.mark.promise(10)
@pytest.mark.parametrize(
    "write",
    [
        lambda api: api.patch(HEALTHS, "other", {"status": {"bootID": "x"}}, subresource="status"),
        lambda api: api.create(HEALTHS, health("third")),
        lambda api: api.create(HEALTHS, health("") | {"metadata": {"generateName": "mine"}}),
        lambda api: api.patch(OUR_LEASES, "other", {"spec": {"holderIdentity": "mine"}}),
        lambda api: api.create(OUR_LEASES, {"metadata": {"name": keys.LEADER_LEASE}}),
    ],
    ids=["status", "create", "generated name", "lease", "leader lease"],
)
def test_one_nodes_token_is_refused_on_other_objects(guarded, token, write):
    assert "the agent on mine may write only" in refusal(guarded, write, token=token)


@pytest.mark.parametrize(
    "write",
    [
        lambda api: api.patch(HEALTHS, "mine", {"spec": ORDER}),
        lambda api: api.create(REMEDIATIONS, repair("by-agent")),
        lambda api: api.patch(NODES, "mine", {"spec": {"unschedulable": False}}),
    ],
    ids=["order", "remediation", "node"],
)
def test_an_agent_cannot_command_even_its_own_node(guarded, token, write):
    assert "is forbidden" in refusal(guarded, write, token=token)


def test_an_agent_cannot_create_its_health_with_a_spec(guarded):
    token = agent_token(guarded, "eager")
    body = health("eager", spec={"letGo": "me"})
    assert "may not write a spec" in refusal(guarded, lambda api: api.create(HEALTHS, body), token=token)


def test_a_node_named_like_the_leader_lease_does_not_get_it(guarded):
    token = agent_token(guarded, keys.LEADER_LEASE)
    lease = {"metadata": {"name": keys.LEADER_LEASE}}
    assert "operator's Lease" in refusal(guarded, lambda api: api.create(OUR_LEASES, lease), token=token)


def test_a_token_without_a_node_writes_nothing(guarded):
    token = agent_token(guarded, None)
    assert "its pod's token" in refusal(guarded, lambda api: api.create(HEALTHS, health("any")), token=token)


@pytest.mark.promise(10)
def test_only_the_operator_changes_a_spec(guarded):
    call(guarded, lambda api: api.create(HEALTHS, health("ordered")))
    assert "only the operator" in refusal(guarded, lambda api: api.patch(HEALTHS, "ordered", {"spec": ORDER}))
    assert not refusal(guarded, lambda api: api.patch(HEALTHS, "ordered", {"spec": ORDER}), user=OPERATOR)
    assert "only the operator" in refusal(guarded, lambda api: api.patch(HEALTHS, "ordered", {"spec": None}))
    assert not refusal(guarded, lambda api: api.patch(HEALTHS, "ordered", {"metadata": {"labels": {"a": "b"}}}))
    assert not refusal(
        guarded, lambda api: api.patch(HEALTHS, "ordered", {"status": {"bootID": "b"}}, subresource="status")
    )


def approving(name: str, by: str, up_to: str = "ResetGPU") -> Request:
    return lambda api: api.patch(REMEDIATIONS, name, {"spec": {"approval": {"upTo": up_to, "by": by}}})


def test_approval_needs_the_verb_and_ones_own_name(guarded):
    assert not refusal(guarded, lambda api: api.create(REMEDIATIONS, repair("asked")), user="oscar")
    assert "lacks the verb approve" in refusal(guarded, approving("asked", "oscar"), user="oscar")
    assert "your own user name, ada" in refusal(guarded, approving("asked", "oscar"), user="ada")
    assert not refusal(guarded, approving("asked", "ada"), user="ada")

    assert "lacks the verb approve" in refusal(guarded, approving("asked", "ada", "RebootNode"), user="oscar")
    release = {"spec": {"release": {"id": "1"}}}
    assert not refusal(guarded, lambda api: api.patch(REMEDIATIONS, "asked", release), user="oscar")


@pytest.mark.parametrize("user", ["oscar", OPERATOR])
def test_a_repair_cannot_be_born_approved(guarded, user):
    body = repair("born", approval={"upTo": "RebootNode", "by": user})
    assert "lacks the verb approve" in refusal(guarded, lambda api: api.create(REMEDIATIONS, body), user=user)


def test_on_call_may_write_the_pause_and_no_other_config_map(guarded):
    def applying(name: str) -> Request:
        body = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"pause.a": "b"}}
        return lambda api: api.patch(CONFIG_MAPS.within("gpumend"), name, body, kind="apply")

    assert refusal(guarded, applying(keys.PAUSE_CONFIG_MAP), user="vera")
    assert not refusal(guarded, applying(keys.PAUSE_CONFIG_MAP), user="oscar")
    assert refusal(guarded, applying("another"), user="oscar")


def test_the_operator_writes_only_the_conditions_of_a_status(guarded):
    def write(status: Json) -> Request:
        return lambda api: api.patch(HEALTHS, "reported", {"status": status}, subresource="status")

    condition = {"type": "Healthy", "status": "True", "reason": "R", "lastTransitionTime": "2026-01-01T00:00:00Z"}
    call(guarded, lambda api: api.create(HEALTHS, health("reported")))
    assert not refusal(guarded, write({"conditions": [condition]}), user=OPERATOR)
    assert "only the conditions" in refusal(guarded, write({"bootID": "a"}), user=OPERATOR)
    call(guarded, write({"bootID": "b"}))
    assert not refusal(guarded, write({"conditions": None}), user=OPERATOR)
    for change in ("a", None):
        assert "only the conditions" in refusal(guarded, write({"bootID": change}), user=OPERATOR)


def incident(name: str, **spec: object) -> Json:
    spec = {"workload": {"apiVersion": "batch/v1", "kind": "Job", "name": "train"}, **spec}
    return {"apiVersion": keys.API_VERSION, "kind": "GpuJobIncident", "metadata": {"name": name}, "spec": spec}


def test_only_the_operator_opens_an_incident_or_writes_its_status(guarded):
    def create(api: Api) -> Awaitable[Json]:
        return api.create(OUR_INCIDENTS, incident("hung"))

    def write(api: Api) -> Awaitable[Json]:
        return api.patch(OUR_INCIDENTS, "hung", {"status": {"reason": "Hung"}}, subresource="status")

    assert "only the operator" in refusal(guarded, create)
    assert not refusal(guarded, create, user=OPERATOR)
    assert "only the operator" in refusal(guarded, write)
    assert not refusal(guarded, write, user=OPERATOR)
    for user in ("vera", "oscar", "ada"):
        assert call(guarded, lambda api: api.names(INCIDENTS), user=user) == {"hung"}
    assert not refusal(guarded, lambda api: api.delete(OUR_INCIDENTS, "hung"), user=OPERATOR)


def test_a_restart_is_approved_with_the_verb_and_in_ones_own_name(guarded):
    def approve(by: str) -> Request:
        return lambda api: api.patch(OUR_INCIDENTS, "waits", {"spec": {"approval": {"by": by}}})

    born = incident("born", approval={"by": OPERATOR})
    refused = refusal(guarded, lambda api: api.create(OUR_INCIDENTS, born), user=OPERATOR)
    assert "lacks the verb approve on gpujobincidents" in refused
    call(guarded, lambda api: api.create(OUR_INCIDENTS, incident("waits")), user=OPERATOR)
    assert refusal(guarded, approve("oscar"), user="oscar")
    assert "your own user name, ada" in refusal(guarded, approve("oscar"), user="ada")
    assert not refusal(guarded, approve("ada"), user="ada")


def test_the_operator_writes_one_condition_of_a_pod_and_nothing_else(guarded):
    def write(patch: Json) -> Request:
        return lambda api: api.patch(PODS.within("gpumend"), "rank", patch, subresource="status", kind="strategic")

    def condition(kind: str, **fields: str) -> Json:
        return {"status": {"conditions": [{"type": kind, **fields}]}}

    spec = {"serviceAccountName": "gpumend-agent", "containers": [{"name": "a", "image": "a"}]}
    pod = {"metadata": {"name": "rank", "labels": {"team": "a"}, "annotations": {"own": "a"}}, "spec": spec}
    call(guarded, lambda api: api.create(PODS.within("gpumend"), pod))
    conditions = [{"type": kind, "status": "True"} for kind in ("Ready", "PodScheduled")]
    call(guarded, write({"status": {"phase": "Running", "podIP": "10.0.0.1", "conditions": conditions}}))

    assert not refusal(guarded, write(condition(keys.POD_CONDITION, status="True", reason="Xid")), user=OPERATOR)
    for patch in (
        condition("Ready", status="False"),
        condition("Ready", **{"$patch": "delete"}),
        condition("DisruptionTarget", status="True"),
        {"status": {"phase": "Failed"}},
        {"status": {"message": "new"}},
        {"status": {"podIP": None, "podIPs": None}},
        {"metadata": {"labels": {"team": "b"}}},
        {"metadata": {"labels": None}},
        {"metadata": {"annotations": {"new": "a"}}},
        {"metadata": {"annotations": {"own": "b"}}},
        {"metadata": {"annotations": None}},
        {"metadata": {"finalizers": ["example.com/stay"]}},
    ):
        assert "gpumend.dev/" in refusal(guarded, write(patch), user=OPERATOR), patch
    for evict_at in ("2030-01-01T00:00:00Z", None):
        notice = {"metadata": {"annotations": {keys.EVICT_AT: evict_at}}}
        assert not refusal(guarded, write(notice | condition(keys.EVICTION_CONDITION, status="True")), user=OPERATOR)
    assert not refusal(guarded, write(condition(keys.POD_CONDITION, **{"$patch": "delete"})), user=OPERATOR)


def test_the_operator_learns_which_optional_permissions_it_lacks(guarded):
    def denied(user: str) -> frozenset[str]:
        return call(guarded, lambda api: permissions.denied(api, "gpumend"), user=user)

    assert denied(OPERATOR) == {"deletePods", "deleteNodes", "checkJobs", "deviceTaints"}
    assert denied("vera") == {"cordon", "evict", "deletePods", "deleteNodes", "checkJobs", "deviceTaints"}
    assert denied("") == set()
