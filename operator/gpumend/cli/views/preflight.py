"""`preflight`: what would go wrong if a repair were needed now. It changes nothing."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from enum import StrEnum

from gpumend.api import keys
from gpumend.api.base import Json, Model, Time
from gpumend.api.pods import PodFacts
from gpumend.api.policy import PolicyStatus
from gpumend.api.remediation import RemediationSpec, WaitReason
from gpumend.api.verdict import CHECK_UNAVAILABLE, PREEXISTING
from gpumend.api.vocabulary import (
    NODE_SOURCES,
    CheckState,
    Code,
    Feature,
    OrderAction,
    Severity,
    Source,
    format_duration,
)
from gpumend.api.whole_node import CORE_KERNEL_CODES
from gpumend.cli.nodes import daemon_sets_on_gpus, draft_repair, is_drained, is_held, reported
from gpumend.cli.problems import did_you_mean
from gpumend.cli.reads.disruption_budgets import Budgets, covering
from gpumend.cli.state import ClusterState
from gpumend.cli.views import fragile_jobs, local_data, replicas
from gpumend.cli.views.notices import missing_permissions, notices
from gpumend.cli.views.screen import BAD, FAINT, GOOD, PLUGIN, WARN, Screen
from gpumend.detect.servers.declared import declared
from gpumend.observe.text import counted, some
from gpumend.plan import isolation, preview, queries, triage, windows
from gpumend.plan.budget import allowance
from gpumend.plan.expect import SHORTFALL
from gpumend.plan.gpu_users import role_of
from gpumend.plan.maintenance.questions import has_startup_taint
from gpumend.plan.node.drain import monitors
from gpumend.plan.other_controllers import auto_repair
from gpumend.plan.snapshot import NodeSnapshot, OnDemandState, Policy
from gpumend.plan.whole_node_faults import examples

MOST = 5
FALSE_ALARMS = "FalseAlarms"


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
    FALSE_ALARMS: (
        Level.WARNING,
        "In the last 30 days Enforce would have acted on these, and they recovered by themselves. Give such a job"
        f" longer with timers.stuckAfter or {keys.STUCK_AFTER}, and such a fault a rule with minDuration."
        f" `{PLUGIN} report` lists each case.",
    ),
    "PolicyShadowed": (
        Level.WARNING,
        "A node follows one policy: that with the highest priority, and among equals the first by name. Give the one"
        " that you mean a higher priority, or narrow a selector.",
    ),
    "WaitsForOwner": (
        Level.WARNING,
        "A disruption budget keeps these for their owners. A repair cordons the node, asks for a person, and waits"
        " until the owner lets go.",
    ),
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
    replicas.NO_BUDGET: (
        Level.WARNING,
        "No disruption budget protects these servers. A Degraded fault or planned work evicts a working replica before"
        " its replacement is ready, and on several nodes at once. Add a PodDisruptionBudget.",
    ),
    "ServerNotWatched": (Level.WARNING, "A hung server would go unseen here."),
    "RuleIgnored": (Level.WARNING, "These rules do less than they say."),
    "CannotIsolate": (Level.WARNING, "The policy says `isolation: GPU`, but one bad card would take out all of these."),
    "CannotReset": (Level.WARNING, "The reset is skipped here, so a fault leads straight to a reboot."),
    "GpuHeldOpen": (
        Level.WARNING,
        "These have GPUs open that are not theirs, as every privileged CUDA program does. A reset of such a GPU evicts"
        " the pod too, and waits for a program on the host.",
    ),
    "SlurmNotDrained": (
        Level.WARNING,
        "Nothing tells Slurm of a cordon here. A repair asks a person to drain the node in Slurm, and waits. Set"
        " drain.slurmFinishWithin to end the jobs after a time instead.",
    ),
    "MayBeReplaced": (
        Level.WARNING,
        "If this platform's auto-repair is on, it can overtake a slow reboot. Set the chart's agent.forceRebootAfter so"
        " that it and a boot fit in that time.",
    ),
    "ActionNotAllowed": (Level.WARNING, "The step is skipped. The chart's agent.actions allows it."),
    "PodHasNoOwner": (
        Level.WARNING,
        "Nothing would start these again after an eviction. Run them under a Job or a StatefulSet.",
    ),
    "DaemonSetHasGpus": (
        Level.WARNING,
        "gpumend cannot see the work inside these pods. The reboot of a repair ends it without"
        " an eviction. To have a person empty the node first, give these nodes the mode Approve.",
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


def _unknown_codes(policy: Policy, nodes: list[NodeSnapshot]) -> Iterator[str]:
    """The codes in a policy's rules that no known fault has. A rule for another probe may have any."""
    if not any(rule.match.codes for rule in policy.spec.rules):
        return
    known = {*Code, *CORE_KERNEL_CODES, *(each.code for each in examples(policy.spec))}
    known |= {fault.code for node in nodes for fault in reported(node).faults if fault.code}
    for index, rule in enumerate(policy.spec.rules):
        if set(rule.match.sources or ()) <= set(Source):
            for code in (code for code in rule.match.codes or () if code not in known):
                hint = did_you_mean(code, known) or " If it is another probe's, name that in match.sources."
                yield f"rules[{index}] matches the code {code}, which gpumend never raises.{hint}"


def _shadowed(policy: Policy, nodes: list[NodeSnapshot]) -> Iterator[str]:
    """A policy that gets none of the nodes that it selects, or loses some by its name alone."""
    selector = policy.spec.node_selector
    winners = [node.policy for node in nodes if node.policy and node.node and selector.matches(node.node.labels)]
    others = [each for each in winners if each.name != policy.name]
    lost = others if len(others) == len(winners) else [p for p in others if p.spec.priority == policy.spec.priority]
    if lost:
        share = "all" if len(lost) == len(winners) else f"{len(lost):,}"
        names = some(sorted({each.name for each in lost}))
        yield f"policy {policy.name} loses {share} of its {counted(len(winners), 'node')} to {names}"


def _of_policy(policy: Policy, status: PolicyStatus, nodes: list[NodeSnapshot]) -> Iterator[tuple[str, str]]:
    spec = policy.spec
    if status.missing_permissions:
        yield "MissingPermission", missing_permissions(policy.name, status.missing_permissions)
    for warning in (*policy.warnings, *_unknown_codes(policy, nodes)):
        yield "RuleIgnored", f"policy {policy.name}: {warning}"
    yield from (("PolicyShadowed", message) for message in _shadowed(policy, nodes))
    if nodes and not any(node.node and spec.node_selector.matches(node.node.labels) for node in nodes):
        yield "SelectsNoNode", f"policy {policy.name}"
    for step in sorted({step for window in spec.maintenance_windows for step in window.steps}):
        if windows.too_short(spec.maintenance_windows, step):
            yield "WindowNeverOpen", f"policy {policy.name}: {step}"
    allowed = allowance(spec.budget, status.nodes)
    limits = {"maxCordoned": allowed.cordoned, "maxRepairing": allowed.repairing, "maxRepairsPerHour": allowed.per_hour}
    for field, limit in limits.items():
        if status.nodes and not limit:
            yield "NoBudget", f"policy {policy.name}: budget.{field} comes to 0"


def _of_whole_node(cluster: ClusterState, node: NodeSnapshot) -> Iterator[tuple[str, str]]:
    """What Enforce would do for the checks beyond the GPUs, for `expect` and for `nodeSignals`."""
    for each in preview.consequences(node):
        fault = each.fault
        if fault is None:
            continue
        # Without the device's name, nodes with the same fault share a line.
        found = fault.message if fault.source in NODE_SOURCES else fault.label
        if not each.steps:
            yield "OnlyReported", found
            continue
        if not each.evicts or cluster.shared_incident(node, fault):
            pods = "no pod is evicted"
        else:
            pods = "pods are evicted" if fault.severity is Severity.CRITICAL else "pods may finish first"
        yield PREEXISTING if each.needs_acceptance else "WouldCordon", f"{found}: {', then '.join(each.steps)}; {pods}"


def _of_node(cluster: ClusterState, node: NodeSnapshot) -> Iterator[tuple[str, str]]:
    if node.policy is None:
        ignored = node.node and node.node.labels.get(keys.IGNORE) == "true"
        yield "NoPolicy", f"labelled {keys.IGNORE}" if ignored else "not selected"
        return
    doubt = queries.doubt(node)
    # A driver that hangs, or is not up yet, is why such a node is out.
    if doubt and not (is_held(node) or has_startup_taint(node)):
        yield "HealthUnknown", doubt[1]
    if node.policy.spec.isolation == "GPU" and not is_held(node) and (why := isolation.cannot_isolate(node)):
        yield "CannotIsolate", why
    for gpu in reported(node).gpus:
        if gpu.resettable is False:
            yield "CannotReset", gpu.not_resettable_because or "no reason given"
        elif not gpu.opened_by:  # Those in pods are judged with the pods.
            yield from (("GpuHeldOpen", holder) for holder in gpu.holders or [])
    request = draft_repair(node, RemediationSpec(node_name=node.name))
    if monitors.resets_mig_gpu(request) and not monitors.mig_layout_returns(request):
        yield "CannotReset", monitors.MIG_LAYOUT_LOST
    if node.node and (platform := auto_repair(node.node)):
        yield (
            "MayBeReplaced",
            f"{platform.platform}, after {format_duration(platform.after.total_seconds())} of NotReady",
        )
    if agent := reported(node).agent:
        yield from (
            ("ActionNotAllowed", a) for a in (OrderAction.RESET_GPU, OrderAction.REBOOT_NODE) if a not in agent.actions
        )
        if Feature.STALLS in (agent.features or ()) and Feature.SERVERS not in (agent.features or ()):
            yield "ServerNotWatched", "the agent finds no container runtime; set the chart's agent.runtimeSocket"
    for check in reported(node).checks or []:
        if check.state is CheckState.UNKNOWN and not doubt:
            yield CHECK_UNAVAILABLE, f"{check.name}: {check.message}"
    for resource, each in node.expectations.items():
        if each.short and each.pool.falls_short:
            yield (
                SHORTFALL,
                f"policy {node.policy.name}: expect.{resource} is {each.expected}, and these have {each.counted}",
            )
    if not queries.active_record(node):
        own = (
            f
            for f in queries.current_faults(node)
            if not (triage.is_whole_node(f) or f.preexisting or f.id in node.job_faults)
        )
        yield from (("FaultPresent", fault.label) for fault in own if fault.severity.rank)
        yield from _of_whole_node(cluster, node)


def _of_eviction(pod: PodFacts, budgets: Budgets) -> Iterator[tuple[str, str]]:
    if pod.may_return:
        yield "PodWouldReturn", f"{pod.namespace}/{pod.owner}"
    if pod.owner is None:
        yield "PodHasNoOwner", pod.path
    found = covering(pod, budgets)
    names = " and ".join(f"{pod.namespace}/{budget['metadata']['name']}" for budget in found)
    if len(found) > 1:
        yield "DrainBlocked", f"{names} cover the same pod, which the API server refuses to evict"
    elif found and not (status := found[0].get("status") or {}).get("disruptionsAllowed"):
        healthy = f"{status.get('currentHealthy', 0)} healthy, {status.get('desiredHealthy', 0)} required"
        # A budget for one notebook is meant to refuse. One for several replicas is only too tight.
        if local_data.is_notebook(pod) or (pod.stuck_after == "never" and status.get("expectedPods", 1) <= 1):
            yield "WaitsForOwner", f"{pod.workload}, by {names}"
        else:
            yield "DrainBlocked", f"{names} allows no disruption ({healthy})"


def pod_findings(
    cluster: ClusterState, body: Json, pod: PodFacts, budgets: Budgets | None, local_claims: Collection[str] | None
) -> Iterator[tuple[str, str]]:
    """The reason and message of each finding about one pod. What could not be listed is None."""
    if pod.daemon:
        node = cluster.nodes[body["spec"]["nodeName"]]
        yield from (("DaemonSetHasGpus", name) for name in daemon_sets_on_gpus(node, [pod]))
    if pod.slurm and not (pod.slurm.follows_cordon or pod.finished):
        yield "SlurmNotDrained", str(pod.workload)
    if pod.slurm or not is_drained(pod, cluster.fleet.namespace):
        return  # A worker's disruption budget covers it only while it has jobs.
    # The API server evicts a pod that is not running yet without asking any budget.
    of_eviction = list(_of_eviction(pod, [] if body["status"].get("phase") == "Pending" else budgets or []))
    yield from of_eviction
    if budgets is not None and replicas.is_unprotected(pod, budgets):
        yield replicas.NO_BUDGET, str(pod.workload)
    try:
        declared((), body["metadata"].get("annotations") or {})
    except ValueError as error:
        yield "ServerNotWatched", f"{pod.workload}: {error}"
    asks_owner = any(reason == "WaitsForOwner" for reason, _ in of_eviction)
    at_risk = local_data.at_risk(pod, body["spec"], local_claims or ())
    yield from (each for each in at_risk if not (asks_owner and each[0] == local_data.NOTEBOOK))
    if local_claims is None and local_data.has_claim(body):
        yield "Attention", "Local volumes were not looked for, because you may not list PersistentVolumes."


def unstoppable_holders(node: NodeSnapshot, pods: Sequence[PodFacts]) -> list[PodFacts]:
    """The node's pods that rule out a reset."""
    return monitors.unstoppable(draft_repair(node, RemediationSpec(node_name=node.name), OnDemandState(pods)))


def holder_findings(node: NodeSnapshot, pods: Sequence[PodFacts]) -> Iterator[tuple[str, str]]:
    """The reason and message of each finding about the pods that keep the node's GPUs open."""
    unstoppable = unstoppable_holders(node, pods)
    holding = {path for gpu in reported(node).gpus for path in gpu.opened_by or ()}
    yield from (("CannotReset", monitors.how_to_stop(pod)) for pod in unstoppable)
    for pod in pods:
        if pod.path in holding and pod not in unstoppable and role_of(pod).works and (pod.gpus or not pod.daemon):
            yield "GpuHeldOpen", str(pod.workload)


def judge(cluster: ClusterState, of_workloads: Iterable[tuple[str, str, set[str]]]) -> Preflight:
    """Finds the blockers and warnings. Each finding about a workload has a reason, a message and its nodes."""
    found: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
    for notice in notices(cluster):
        if notice.reason not in (WaitReason.AGENT_SILENT, "MissingPermission", SHORTFALL):
            blocks = (notice.needs_person and not notice.nodes) or notice.reason == WaitReason.NO_POLICY
            found["NotReady" if blocks else "Attention", notice.message] = set()
    if not cluster.present:
        found["NotReady", "No node has GPUs, or no agent runs on them."] = set()
    for policy, status in cluster.policies:
        found |= {key: set() for key in _of_policy(policy, status, cluster.present)}
    for node in cluster.present:
        for key in _of_node(cluster, node):
            found[key].add(node.name)
    for reason, message, nodes in of_workloads:
        found[reason, message] |= nodes
    findings = [
        PreflightFinding(level=CHECKS[reason][0], reason=reason, message=message, nodes=sorted(nodes))
        for (reason, message), nodes in found.items()
    ]
    findings.sort(key=lambda finding: (list(CHECKS).index(finding.reason), -len(finding.nodes), finding.message))
    ready = not cluster.errors and not any(finding.level is Level.BLOCKER for finding in findings)
    return Preflight(
        time=cluster.now, ready=ready, nodes=len(cluster.present), findings=findings, errors=cluster.errors
    )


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
        for finding in (shown := findings[: None if everything else MOST]):
            nodes = some(finding.nodes, len(finding.nodes) if everything else 3)
            screen.say(f"- {finding.message}", (f" [{nodes}]" if nodes else "", FAINT), indent=2)
        screen.more(findings, shown)
    screen.errors(found.errors)
