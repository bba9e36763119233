"""`preflight`: what would go wrong if a repair were needed now. It changes nothing."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from enum import StrEnum

from gpumend.api import keys
from gpumend.api.base import Json, Model, Time
from gpumend.api.pods import PodFacts
from gpumend.api.policy import PolicyStatus, Selector
from gpumend.api.remediation import RemediationSpec, WaitReason
from gpumend.api.verdict import CHECK_UNAVAILABLE, PREEXISTING
from gpumend.api.vocabulary import CheckState, OrderAction, Severity, Source
from gpumend.cli.reads.cluster import GpuNode, Snapshot, gather
from gpumend.cli.session import Session, explain_error
from gpumend.cli.views import fragile_jobs, local_data
from gpumend.cli.views.node_summary import PLUGIN, missing_permissions, notices
from gpumend.cli.views.screen import BAD, FAINT, GOOD, WARN, Screen
from gpumend.cli.views.status import show_errors
from gpumend.kube.client import ApiError
from gpumend.kube.resources import DISRUPTION_BUDGETS, JOBS, PERSISTENT_VOLUMES, PODS, Collection
from gpumend.observe.text import counted, some
from gpumend.plan import preview, triage, windows
from gpumend.plan.budget import allowance
from gpumend.plan.expect import SHORTFALL
from gpumend.plan.node.drain import monitors, scope
from gpumend.plan.snapshot import Policy

MOST = 5
_VOLUMES_NOT_CHECKED = "Local volumes were not looked for, because you may not list PersistentVolumes."


class Level(StrEnum):
    BLOCKER = "Blocker"
    WARNING = "Warning"


# Reason: its level, and what it means.
CHECKS = {
    "NotReady": (Level.BLOCKER, "gpumend itself is not ready."),
    "MissingPermission": (Level.BLOCKER, "A repair would stop at the call that the operator may not make."),
    "SelectsNoNode": (Level.BLOCKER, "No GPU node matches this policy's nodeSelector. Look for a typo."),
    "WindowNeverOpen": (Level.BLOCKER, "These steps could never begin. Give the window a duration."),
    "NoBudget": (Level.BLOCKER, "The policy's budget allows no repair."),
    "HealthUnknown": (Level.BLOCKER, "Faults go unseen here, and no order can run."),
    "DrainBlocked": (Level.BLOCKER, "A disruption budget would refuse the eviction. Add replicas, or loosen it."),
    "PodWouldReturn": (Level.BLOCKER, "These tolerate the cordon, so an evicted pod may come straight back."),
    SHORTFALL: (Level.BLOCKER, "So many nodes have less than the policy expects that none is cordoned. A typo?"),
    fragile_jobs.EVICTION: (
        Level.WARNING,
        "One eviction ends these Jobs for good. Raise backoffLimit, or add a podFailurePolicy that ignores the"
        f" conditions DisruptionTarget and {keys.POD_CONDITION}.",
    ),
    fragile_jobs.RESTART: (
        Level.WARNING,
        "The restart after a hang, or a repair's eviction, can end these for good. The manual's page on jobs has a"
        " recipe for each kind.",
    ),
    "RuleIgnored": (Level.WARNING, "These rules do less than they say."),
    "CannotReset": (Level.WARNING, "The reset is skipped here, so a fault leads straight to a reboot."),
    "GpuHeldOpen": (Level.WARNING, "A reset fails unless the policy's reset.monitors or reset.stopPods stop these."),
    "ActionNotAllowed": (Level.WARNING, "The step is skipped. The chart's agent.actions allows it."),
    "PodHasNoOwner": (
        Level.WARNING,
        "Nothing would start these again after an eviction. Run them under a Job or a StatefulSet.",
    ),
    local_data.NOTEBOOK: (
        Level.WARNING,
        "An eviction ends the notebook's kernel, with all that is in its memory. Keep its files on a network volume."
        " To have a person decide, give it a disruption budget with minAvailable: 1, or its nodes the mode Approve.",
    ),
    local_data.SCRATCH: (
        Level.WARNING,
        "An eviction deletes these volumes. If they hold checkpoints or results, write those to a network volume.",
    ),
    local_data.ON_THE_NODE: (
        Level.WARNING,
        "This data cannot follow its pod. It is out of reach during a repair or a quarantine, and is lost with a node"
        " that is replaced. Keep a copy elsewhere, and leave escalation.replaceNode off for these nodes.",
    ),
    "NoPolicy": (Level.WARNING, "No policy selects these nodes, so they are left alone."),
    "FaultPresent": (Level.WARNING, "Enforce would take these up at once, if the GPU still fails its check."),
    "WouldCordon": (Level.WARNING, "Enforce would cordon these at once, for a check, expect or nodeSignals."),
    PREEXISTING: (
        Level.WARNING,
        "These were there before their check first ran. They are only reported. After"
        f" `{PLUGIN} accept NODE` this follows.",
    ),
    "OnlyReported": (Level.WARNING, "The policy takes no step for these."),
    CHECK_UNAVAILABLE: (Level.WARNING, "These checks cannot run, so their faults go unseen."),
    "Attention": (Level.WARNING, "Worth knowing before you switch."),
}


class PreflightFinding(Model):
    level: Level
    reason: str
    message: str
    nodes: list[str]


class Preflight(Model):
    time: Time
    ready: bool
    nodes: int
    findings: list[PreflightFinding]
    errors: list[str]


def _of_policy(policy: Policy, status: PolicyStatus, nodes: list[GpuNode]) -> Iterator[tuple[str, str]]:
    spec = policy.spec
    if status.missing_permissions:
        yield "MissingPermission", missing_permissions(policy.name, status.missing_permissions)
    yield from (("RuleIgnored", f"policy {policy.name}: {warning}") for warning in policy.warnings)
    if nodes and not any(node.facts and spec.node_selector.matches(node.facts.labels) for node in nodes):
        yield "SelectsNoNode", f"policy {policy.name}"
    for rung in sorted({rung for window in spec.maintenance_windows for rung in window.steps}):
        if windows.too_short(spec.maintenance_windows, rung):
            yield "WindowNeverOpen", f"policy {policy.name}: {rung}"
    allowed = allowance(spec.budget, status.nodes)
    limits = {"maxCordoned": allowed.cordoned, "maxRepairing": allowed.repairing, "maxRepairsPerHour": allowed.per_hour}
    for field, limit in limits.items():
        if status.nodes and not limit:
            yield "NoBudget", f"policy {policy.name}: budget.{field} comes to 0"


def _of_whole_node(node: GpuNode) -> Iterator[tuple[str, str]]:
    """What Enforce would do for the checks beyond the GPUs, for `expect` and for `nodeSignals`."""
    for each in preview.consequences(node.view(node.read_at)):
        fault = each.fault
        if fault is None:
            continue
        # Without the device's name, nodes with the same fault share a line.
        found = fault.message if fault.source in (Source.EXPECT, Source.NODE_SIGNAL) else fault.label
        if not each.steps:
            yield "OnlyReported", found
            continue
        if not each.evicts or node.shared_incident(fault):
            pods = "no pod is evicted"
        else:
            pods = "pods are evicted" if fault.severity is Severity.CRITICAL else "pods may finish first"
        yield PREEXISTING if each.needs_acceptance else "WouldCordon", f"{found}: {', then '.join(each.steps)}; {pods}"


def _of_node(node: GpuNode) -> Iterator[tuple[str, str]]:
    if node.policy is None:
        ignored = node.facts and node.facts.labels.get(keys.IGNORE) == "true"
        yield "NoPolicy", f"labelled {keys.IGNORE}" if ignored else "not selected"
        return
    if node.doubt and not (node.held or node.is_new):  # A driver that hangs, or is not up yet, is why it is out.
        yield "HealthUnknown", node.doubt[1]
    for gpu in node.seen.gpus:
        if gpu.resettable is False:
            yield "CannotReset", gpu.not_resettable_because or "no reason given"
        yield from (("GpuHeldOpen", holder) for holder in gpu.holders or [])
    request = node.repair_for(RemediationSpec(node_name=node.name))
    if monitors.resets_mig_gpu(request) and not monitors.mig_layout_returns(request):
        yield "CannotReset", monitors.MIG_LAYOUT_LOST
    if agent := node.seen.agent:
        yield from (
            ("ActionNotAllowed", a) for a in (OrderAction.RESET_GPU, OrderAction.REBOOT_NODE) if a not in agent.actions
        )
    for check in node.seen.checks or []:
        if check.state is CheckState.UNKNOWN and not node.doubt:
            yield CHECK_UNAVAILABLE, f"{check.name}: {check.message}"
    for resource, each in node.expectations.items():
        if each.short and each.pool.falls_short:
            yield (
                SHORTFALL,
                f"policy {node.policy.name}: expect.{resource} is {each.expected}, and these have {each.counted}",
            )
    if not node.active:
        own = (f for f in node.faults if not (triage.is_whole_node(f) or f.preexisting or f.id in node.job_faults))
        yield from (("FaultPresent", fault.label) for fault in own if fault.severity.rank)
        yield from _of_whole_node(node)


def _of_pod(pod: PodFacts, pending: bool, budgets: list[tuple[Json, Selector]]) -> Iterator[tuple[str, str]]:
    if pod.may_return:
        yield "PodWouldReturn", f"{pod.namespace}/{pod.owner}"
    if pod.owner is None:
        yield "PodHasNoOwner", pod.path
    # The API server evicts a pod that is not running yet without asking any budget.
    covering = [] if pending else [budget for budget, selector in budgets if selector.matches(dict(pod.labels))]
    names = " and ".join(f"{pod.namespace}/{budget['metadata']['name']}" for budget in covering)
    if len(covering) > 1:
        yield "DrainBlocked", f"{names} cover the same pod, which the API server refuses to evict"
    elif covering and not (status := covering[0].get("status") or {}).get("disruptionsAllowed"):
        healthy = f"{status.get('currentHealthy', 0)} healthy, {status.get('desiredHealthy', 0)} required"
        yield "DrainBlocked", f"{names} allows no disruption ({healthy})"


async def _list_if_allowed(session: Session, where: Collection) -> list[Json] | None:
    """None if that is forbidden, as it is to the viewer role of an older chart."""
    try:
        return await session.api.list(where)
    except ApiError as error:
        if error.status != 403:
            raise
        return None


def _would_be_evicted(pod: PodFacts, snapshot: Snapshot) -> bool:
    return not (scope.is_ours(pod, snapshot.namespace) or pod.daemon or pod.mirror or pod.finished or pod.dies_at)


def judge(
    snapshot: Snapshot,
    pods: list[tuple[str, bool, PodFacts]],
    budgets: list[Json],
    fragile: Sequence[fragile_jobs.Finding] = (),
    at_risk: Sequence[tuple[str, str, str]] = (),
) -> Preflight:
    """Finds the blockers and warnings.

    Each pod comes with its node, and whether it is pending. `fragile` has the findings about jobs.
    `at_risk` has the findings about local data, as node, reason and message.
    """
    found: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
    for notice in notices(snapshot):
        if notice.reason not in (WaitReason.AGENT_SILENT, "MissingPermission", SHORTFALL):
            blocks = (notice.needs_person and not notice.nodes) or notice.reason == WaitReason.NO_POLICY
            found["NotReady" if blocks else "Attention", notice.message] = set()
    if not snapshot.present:
        found["NotReady", "No node has GPUs, or no agent runs on them."] = set()
    for policy, status in snapshot.policies:
        found |= {key: set() for key in _of_policy(policy, status, snapshot.present)}
    for node in snapshot.present:
        for key in _of_node(node):
            found[key].add(node.name)
    by_namespace = defaultdict(list)
    for budget in budgets:
        if (selector := budget["spec"].get("selector")) is not None:
            by_namespace[budget["metadata"]["namespace"]].append((budget, Selector.model_validate(selector)))
    for name, pending, pod in pods:
        if _would_be_evicted(pod, snapshot):
            for key in _of_pod(pod, pending, by_namespace[pod.namespace]):
                found[key].add(name)
    for name, reason, message in at_risk:
        found[reason, message].add(name)
    for reason, message, nodes in fragile:
        found[reason, message] |= nodes
    findings = [
        PreflightFinding(level=CHECKS[reason][0], reason=reason, message=message, nodes=sorted(nodes))
        for (reason, message), nodes in found.items()
    ]
    findings.sort(key=lambda finding: (list(CHECKS).index(finding.reason), -len(finding.nodes), finding.message))
    ready = not snapshot.errors and not any(finding.level is Level.BLOCKER for finding in findings)
    return Preflight(
        time=snapshot.now, ready=ready, nodes=len(snapshot.present), findings=findings, errors=snapshot.errors
    )


async def preflight(session: Session) -> Preflight:
    snapshot = await gather(session)
    covered = {node.name for node in snapshot.present if node.policy}
    pods, budgets = [], []
    fragile: list[fragile_jobs.Finding] = []
    at_risk: list[tuple[str, str, str]] = []
    try:
        volumes = await _list_if_allowed(session, PERSISTENT_VOLUMES)
        on_local_disks = local_data.local_claims(volumes or [])
        async for page in session.api.pages(PODS, fieldSelector="spec.nodeName!="):
            for body in (body for body in page["items"] if body["spec"]["nodeName"] in covered):
                node, pod = body["spec"]["nodeName"], PodFacts.of(body)
                pods.append((node, body["status"].get("phase") == "Pending", pod))
                if _would_be_evicted(pod, snapshot):
                    at_risk += [(node, *found) for found in local_data.at_risk(pod, body["spec"], on_local_disks)]
                    if volumes is None and local_data.has_claim(body):
                        at_risk.append((node, "Attention", _VOLUMES_NOT_CHECKED))
        budgets = await session.api.list(DISRUPTION_BUDGETS)
        jobs = await _list_if_allowed(session, JOBS)
        fragile = await fragile_jobs.find(session.api, jobs, [(node, pod) for node, _, pod in pods])
    except ApiError as error:
        snapshot.errors.append(explain_error(error))
    return judge(snapshot, pods, budgets, fragile, at_risk)


def render(found: Preflight, screen: Screen, *, everything: bool) -> None:
    blockers = sum(finding.level is Level.BLOCKER for finding in found.findings)
    verdict = "Ready for Enforce" if found.ready else "Not ready for Enforce" if blockers else "Could not check it all"
    counts = f"{counted(blockers, 'blocker')} and {counted(len(found.findings) - blockers, 'warning')}"
    screen.say((f"{verdict}: {counts} on {counted(found.nodes, 'GPU node')}.", GOOD if found.ready else BAD))
    for reason, (level, meaning) in CHECKS.items():
        findings = [finding for finding in found.findings if finding.reason == reason]
        if findings:
            screen.heading(f"{level}: {reason}", BAD if level is Level.BLOCKER else WARN)
            screen.say(meaning, indent=2)
        for finding in findings[: None if everything else MOST]:
            nodes = some(finding.nodes, len(finding.nodes) if everything else 3)
            screen.say(f"- {finding.message}", (f" [{nodes}]" if nodes else "", FAINT), indent=2)
        if len(findings) > MOST and not everything:
            screen.say((f"{len(findings) - MOST:,} more; --all shows them.", FAINT), indent=2)
    show_errors(found.errors, screen)
