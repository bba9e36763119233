"""Leaves a cluster safe without gpumend. It never returns a faulty node to service unasked."""

import asyncio
import time
import uuid
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import UTC, datetime
from itertools import groupby

from gpumend.api import keys
from gpumend.api.base import Json
from gpumend.api.dra import TaintRule
from gpumend.api.incident import IncidentPhase, read_incident
from gpumend.api.nodes import NodeFacts
from gpumend.api.vocabulary import OrderAction, OrderState, Phase
from gpumend.cli.commands import pause_store
from gpumend.cli.problems import Problem, explain_error
from gpumend.cli.reads.maintenances import list_maintenances
from gpumend.cli.session import UNINSTALLER, Session
from gpumend.cli.views.cleanup import Cleanup, HeldNode
from gpumend.kube.client import ApiError
from gpumend.kube.dra import discover
from gpumend.kube.leases import micro_time
from gpumend.kube.resources import (
    CONFIG_MAPS,
    HEALTHS,
    INCIDENTS,
    LEASES,
    NODES,
    PODS,
    POLICIES,
    REMEDIATIONS,
    Collection,
)
from gpumend.observe.text import counted, some
from gpumend.plan.node.output import cordon

LEASE_SECONDS = 240
"""As long as the hook may run."""
RESETS_SECONDS = 45
"""A monitor that comes back during a reset can make it fail, so one that has begun is given this long."""
AT_ONCE = 32
ATTEMPTS = 5


def _unanswered(health: Json) -> bool:
    order, answer = (health.get("spec") or {}).get("order"), (health.get("status") or {}).get("order") or {}
    return bool(order and order["id"] != answer.get("id"))


def _under_way(health: Json) -> str | None:
    answer = (health.get("status") or {}).get("order") or {}
    return answer.get("action") if answer.get("state") == OrderState.STARTED else None


def _operator_owners(pods: list[Json]) -> list[Json]:
    """The operator's pods and their ReplicaSets: what they own lasts until the last operator process has ended."""
    owners = [{"apiVersion": "v1", "kind": "Pod", **pod["metadata"]} for pod in pods]
    owners += [owner for pod in pods for owner in pod["metadata"].get("ownerReferences") or []]
    return list({o["uid"]: {key: o[key] for key in ("apiVersion", "kind", "name", "uid")} for o in owners}.values())


class _Cleaner:
    def __init__(self, session: Session) -> None:
        self._session, self._api = session, session.api
        self._slots = asyncio.Semaphore(AT_ONCE)
        self.failures: dict[str, list[str]] = {}

    async def list_of(self, where: Collection) -> list[Json]:
        """The CRDs may be gone already."""
        try:
            return await self._api.list(where)
        except ApiError as error:
            if error.status != 404:
                raise
            return []

    async def change(
        self, where: Collection, bodies: list[Json], write: Callable[[Json], Awaitable[bool]]
    ) -> list[str]:
        """The names of those that `write` changed. A conflict is read and tried again; a failure stops no other."""

        async def one(body: Json | None, name: str) -> bool:
            async with self._slots:
                try:
                    for attempt in range(1, ATTEMPTS + 1):
                        try:
                            return body is not None and await write(body)
                        except ApiError as error:
                            if not error.stale or attempt == ATTEMPTS:
                                raise
                        body = await self._api.get(where, name)
                except ApiError as error:
                    self.failures.setdefault(explain_error(error), []).append(name)
                return False

        names = [body["metadata"]["name"] for body in bodies]
        changed = await asyncio.gather(*map(one, bodies, names))
        return [name for name, done in zip(names, changed, strict=True) if done]

    async def withdraw(self, health: Json) -> bool:
        """The version is the precondition: an agent writes `Started` on that same version, or not at all."""
        if not _unanswered(health):
            return False
        meta, spec = health["metadata"], {"order": None, "fence": {"id": f"cleanup-{uuid.uuid4()}"}}
        await self._api.patch(HEALTHS, meta["name"], {"spec": spec}, if_version=meta["resourceVersion"])
        return True

    async def withdraw_queries(self, health: Json) -> bool:
        """Takes back the questions about jobs. One that was left could have an agent ask NCCL's port much later."""
        if not (health.get("spec") or {}).get("queries"):
            return False
        await self._api.patch(HEALTHS, health["metadata"]["name"], {"spec": {"queries": None}})
        return True

    async def unfinished_restarts(self) -> list[str]:
        """A warning for each job whose restart has begun."""
        try:
            incidents = map(read_incident, await self.list_of(INCIDENTS))
        except ApiError as error:
            return [f"Restarts of jobs were not looked for: {explain_error(error)}"]
        return [
            f"The restart of {incident.path} has begun. Without an operator, the pods that are left stay hung."
            for incident in incidents
            if incident.status.phase is IncidentPhase.RESTARTING
        ]

    async def patch_hold(self, body: Json, patch_for: Callable[[NodeFacts], Json]) -> bool:
        node = NodeFacts.of(body)
        if patch := patch_for(node):
            await self._api.patch(NODES, node.name, patch, if_version=node.version)
        return bool(patch)

    async def delete_taint_rules(self, nodes: list[str]) -> None:
        if not (nodes and (where := (await discover(self._api)).rules)):
            return

        async def delete(body: Json) -> bool:
            if (rule := TaintRule.of(body)) and rule.node in nodes:
                await self._api.delete(where, rule.name, uid=rule.uid)
            return True

        await self.change(where, await self.list_of(where), delete)

    async def remove_condition(self, body: Json) -> bool:
        node = NodeFacts.of(body)
        if node.condition:
            patch = {"status": {"conditions": [{"type": keys.NODE_CONDITION, "$patch": "delete"}]}}
            await self._api.patch(NODES, node.name, patch, subresource="status", kind="strategic")
        return bool(node.condition)

    async def _marked_pods(self) -> list[Json]:
        """The metadata of the pods with the GpuFault condition."""
        marked = []
        async for page in self._api.pages(PODS):
            for pod in page["items"]:
                # A Job's podFailurePolicy may still have to read the condition of a pod that has just failed.
                uncounted = pod["status"].get("phase") == "Failed" and pod["metadata"].get("finalizers")
                conditions = pod["status"].get("conditions") or []
                if not uncounted and any(each["type"] == keys.POD_CONDITION for each in conditions):
                    marked.append({"metadata": {key: pod["metadata"][key] for key in ("namespace", "name")}})
        return marked

    async def remove_pod_conditions(self) -> tuple[int, list[str]]:
        """How many pods lost the GpuFault condition, and a warning if the caller lacks the right."""
        try:
            marked = await self._marked_pods()
            allowed = not marked or await self._session.may("patch", PODS, "status")
        except ApiError as error:
            return 0, [f"The {keys.POD_CONDITION} conditions of pods were not looked for: {explain_error(error)}"]
        if not allowed:
            stays = f"The {keys.POD_CONDITION} condition stays on {counted(len(marked), 'pod')}"
            return 0, [f"{stays}, because you may not patch pods/status. It goes with its pod."]

        async def remove(pod: Json) -> bool:
            patch = {"status": {"conditions": [{"type": keys.POD_CONDITION, "$patch": "delete"}]}}
            where, name = PODS.within(pod["metadata"]["namespace"]), pod["metadata"]["name"]
            await self._api.patch(where, name, patch, subresource="status", kind="strategic")
            return True

        removed = 0
        for namespace, pods in groupby(marked, lambda pod: pod["metadata"]["namespace"]):
            removed += len(await self.change(PODS.within(namespace), list(pods), remove))
        return removed, []

    async def planned_work_left(self) -> tuple[list[str], list[str]]:
        """The GpuMaintenances that have not finished, and a warning for each start-up taint that nobody will remove."""
        try:
            works, policies = await list_maintenances(self._api), await self.list_of(POLICIES)
        except ApiError as error:
            return [], [f"Planned work was not looked for: {explain_error(error)}"]
        gates = filter(None, ((policy.get("spec") or {}).get("newNodes") for policy in policies))
        return [work.name for work in works if not work.status.phase.finished], [
            f"Without an operator, new nodes keep the start-up taint {taint}. Take it out of your node templates,"
            f" and off the nodes that have it: kubectl taint node NODE {taint}-"
            for taint in sorted({gate["taint"] for gate in gates})
        ]

    async def stop_operator(self) -> bool:
        """Pauses the fleet, and takes the Lease so that the operator undoes nothing. Whether the pause will stay."""
        namespace = await self._session.namespace()
        ours = f"{keys.APP_LABEL}={keys.APP_NAME},{keys.COMPONENT_LABEL}=operator"
        stored = await pause_store.write(self._session, {pause_store.UNINSTALL: "gpumend is being uninstalled"})
        owned = {"ownerReferences": _operator_owners(await self._api.list(PODS.within(namespace), labels=ours))}
        stays, paused_by = True, pause_store.pauses(stored["data"], self._api.now()).keys()
        if owned["ownerReferences"] and paused_by == {pause_store.UNINSTALL}:
            with suppress(ApiError):  # Some clusters let only those who may delete an object give it an owner.
                version = stored["metadata"]["resourceVersion"]
                where = CONFIG_MAPS.within(namespace)
                await self._api.patch(where, keys.PAUSE_CONFIG_MAP, {"metadata": owned}, if_version=version)
                stays = False

        async def take(lease: Json) -> bool:
            was = lease["spec"]
            spec = {"holderIdentity": UNINSTALLER, "leaseDurationSeconds": LEASE_SECONDS}
            spec["renewTime"] = micro_time(datetime.now(UTC))
            meta = lease["metadata"] | ({} if stays else owned)
            await self._api.replace(LEASES.within(namespace), {**lease, "metadata": meta, "spec": was | spec})
            if was.get("holderIdentity") not in (None, UNINSTALLER):
                # A leader that has not noticed stops acting two thirds into its Lease.
                await asyncio.sleep(min(was.get("leaseDurationSeconds", 15) * 2 / 3, 30))
            return True

        if lease := await self._api.get(LEASES.within(namespace), keys.LEADER_LEASE):
            await self.change(LEASES.within(namespace), [lease], take)
        return stays

    async def await_resets(self, healths: list[Json]) -> list[str]:
        """The nodes on which something is still under way afterwards."""
        running = {health["metadata"]["name"]: action for health in healths if (action := _under_way(health))}
        if resetting := sorted(name for name, action in running.items() if action == OrderAction.RESET_GPU):
            self._session.tell(f"Waiting up to {RESETS_SECONDS}s for the reset on {some(resetting)}.")
        deadline = time.monotonic() + RESETS_SECONDS
        while OrderAction.RESET_GPU in running.values() and time.monotonic() < deadline:
            await asyncio.sleep(1)
            running = {name: a for name in running if (a := _under_way(await self._api.get(HEALTHS, name) or {}))}
        return sorted(running)

    def errors(self) -> list[str]:
        return [f"{some(sorted(names))}: {why}" for why, names in self.failures.items()]


def _open(records: list[Json]) -> list[Json]:
    return [r for r in records if not Phase((r.get("status") or {}).get("phase", Phase.PENDING)).closed]


def _held_node(name: str, record: Json) -> HeldNode:
    status = record.get("status") or {}
    planned = "planned" in record.get("spec", {}) and status.get("phase") != Phase.QUARANTINED
    return HeldNode(node=name, reason=status.get("summary", ""), planned=planned)


async def cleanup(session: Session, *, uninstall: bool, yes: bool) -> Cleanup:
    cleaner, warnings = _Cleaner(session), []
    await session.namespace(needs_crds=False)
    what = "This withdraws orders that have not begun, restores paused monitors, and removes gpumend's conditions."
    session.confirm(f"{what} Nodes stay cordoned." + (" The operator is stopped first." * uninstall), yes=yes)
    pause_stays = uninstall and await cleaner.stop_operator()
    healths = await cleaner.list_of(HEALTHS)
    withdrawn = await cleaner.change(HEALTHS, healths, cleaner.withdraw)
    queried = await cleaner.change(HEALTHS, healths, cleaner.withdraw_queries)
    running = await cleaner.await_resets(await cleaner.list_of(HEALTHS))
    nodes = await session.api.list(NODES)
    restored = await cleaner.change(NODES, nodes, lambda node: cleaner.patch_hold(node, cordon.abandon))
    cleared = await cleaner.change(NODES, nodes, cleaner.remove_condition)
    with suppress(ApiError):
        if await session.leader():
            warnings.append("An operator is running, and will go on with its repairs. --uninstall stops it first.")
    warnings += await cleaner.unfinished_restarts()
    unmarked, about_pods = await cleaner.remove_pod_conditions()
    unfinished, about_work = await cleaner.planned_work_left()
    records = {record["spec"]["nodeName"]: record for record in _open(await cleaner.list_of(REMEDIATIONS))}
    held = [node.name for node in map(NodeFacts.of, nodes) if node.hold or node.held_gpu]
    for node in (node for node in map(NodeFacts.of, nodes) if node.held_gpu):
        warnings.append(
            f"{node.name} had one GPU out, and is now cordoned: nobody would move the taint after a reboot."
            f" `cleanup --release` also deletes its DeviceTaintRules, which are named *.{node.name}.{keys.GROUP}."
        )
    return Cleanup(
        withdrawn_orders=withdrawn,
        withdrawn_queries=queried,
        running_orders=running,
        restored_nodes=restored,
        conditions_removed=len(cleared),
        pod_conditions_removed=unmarked,
        unfinished_maintenances=unfinished,
        cordoned_nodes=[_held_node(name, records.get(name, {})) for name in held],
        pause_stays=pause_stays,
        warnings=[*warnings, *about_pods, *about_work],
        errors=cleaner.errors(),
    )


async def release(session: Session, names: list[str], *, yes: bool) -> Cleanup:
    cleaner, nodes = _Cleaner(session), []
    await session.namespace(needs_crds=False)
    for name in names:
        if (node := await session.api.get(NODES, name)) is None:
            raise Problem(f"there is no Node {name}.")
        if not ((facts := NodeFacts.of(node)).hold or facts.held_gpu):
            raise Problem(f"gpumend does not hold {name}.")
        if action := _under_way(await session.api.get(HEALTHS, name) or {}):
            session.tell(f"The last word from {name} is that its {action} had begun.")
        nodes.append(node)
    if await session.leader():
        raise Problem(f"the operator is running, and would take it again. Use: kubectl gpumend release {names[0]}")
    session.confirm(f"This returns {some(names)} to service without any check of the GPUs.", yes=yes)
    released = await cleaner.change(NODES, nodes, lambda node: cleaner.patch_hold(node, cordon.release))

    async def close(record: Json) -> bool:
        """Or the next operator would carry on with the repair."""
        request = {"id": str(uuid.uuid4()), "by": await session.user(), "force": True}
        await session.api.patch(REMEDIATIONS, record["metadata"]["name"], {"spec": {"release": request}})
        return True

    records = _open(await cleaner.list_of(REMEDIATIONS))
    await cleaner.change(REMEDIATIONS, [each for each in records if each["spec"]["nodeName"] in released], close)
    await cleaner.delete_taint_rules([n.name for n in map(NodeFacts.of, nodes) if n.held_gpu and n.name in released])
    stays = [node.name for node in map(NodeFacts.of, nodes) if node.hold and node.hold.was_cordoned]
    warnings = [f"{name} was cordoned before gpumend took it, and stays so." for name in stays]
    return Cleanup(released_nodes=released, warnings=warnings, errors=cleaner.errors())
