"""Reading a policy, choosing one for a node, and what its status should say."""

import math
from collections.abc import Iterable
from datetime import datetime

from pydantic import ValidationError

from gpumend.api import keys
from gpumend.api.base import Condition, Json, stamped
from gpumend.api.nodes import NodeFacts
from gpumend.api.pause import FleetPause
from gpumend.api.policy import PolicySpec, PolicyStatus
from gpumend.plan import windows
from gpumend.plan.budget import BudgetUsage, brake_message, stopped_tests_message
from gpumend.plan.rule_warnings import rule_warnings
from gpumend.plan.snapshot import Policy
from gpumend.plan.steps import STEPS, Start

TESTING = "Testing"
"""The type of the condition that a policy has while failed tests have stopped further ones."""
RULES_APPLY = "RulesApply"
"""The type of the condition that a policy has while a rule's steps are ignored, or one rule hides another."""


def _last_edit(meta: Json) -> datetime:
    """The operator may have been away when the policy was edited."""
    edits = [
        entry["time"] for entry in meta.get("managedFields") or [] if "time" in entry and not entry.get("subresource")
    ]
    return datetime.fromisoformat(max(edits, default=meta["creationTimestamp"]))


def read_policy(body: Json, earlier: Policy | None, now: datetime) -> Policy:
    meta, raw = body["metadata"], body.get("spec") or {}
    try:
        spec = PolicySpec.model_validate(raw)
        problem = windows.problem(spec.maintenance_windows, now)
    except ValidationError as error:
        # It still claims its nodes, or a bolder policy of lower priority would get them.
        first = error.errors()[0]
        spec = PolicySpec.model_validate({key: raw[key] for key in ("nodeSelector", "priority") if key in raw})
        problem = f"spec.{'.'.join(map(str, first['loc']))}: {first['msg']}"
    stored = (body.get("status") or {}).get("actingSince")
    known = earlier.acting_since if earlier else datetime.fromisoformat(stored) if stored else None
    acting_since = (known or min(now, _last_edit(meta))) if spec.acts else None
    return Policy(meta["name"], spec, acting_since, problem, rule_warnings(spec))


def choose(policies: Iterable[Policy], node: NodeFacts) -> Policy | None:
    if node.labels.get(keys.IGNORE) == "true":
        return None
    selecting = (policy for policy in policies if policy.spec.node_selector.matches(node.labels))
    return min(selecting, key=lambda policy: (-policy.spec.priority, policy.name), default=None)


def _readiness(policy: Policy, usage: BudgetUsage, pause: FleetPause) -> Condition:
    stops = {
        "Invalid": policy.problem,
        "Suspended": policy.spec.suspend and "spec.suspend is set",
        "Paused": "; ".join(pause.reasons),
        "FailureBrake": usage.failed_in_a_row and brake_message(usage.failed_in_a_row),
    }
    for reason, message in stops.items():
        if message:
            return Condition(type="Ready", status="False", reason=reason, message=str(message))
    return Condition(type="Ready", status="True", reason="Active", message=f"mode {policy.spec.mode}")


def missing_permissions(spec: PolicySpec, denied: frozenset[str]) -> list[str]:
    """The operator's optional rights that this policy needs, or would need in Enforce, and that it does not have."""
    steps = {step for rule in spec.rules for step in rule.steps or ()}
    needed = {
        "cordon": spec.acts or spec.new_nodes is not None,
        "evict": spec.acts,
        "deletePods": spec.drain.on_timeout in ("DeletePods", "DeletePodsOnFaultyGPU"),
        "deleteNodes": spec.escalation.replace_node or any(STEPS[step].start is Start.NODE_DELETION for step in steps),
        "deviceTaints": spec.isolation == "GPU",
        "checkJobs": spec.checks.job is not None or spec.network_test.job is not None,
    }
    return sorted(name for name in denied if needed.get(name))


def status_of(policy: Policy, base: PolicyStatus, usage: BudgetUsage, pause: FleetPause, now: datetime) -> PolicyStatus:
    """`base` has the stored conditions, and the facts that are not the budget's."""
    ready = _readiness(policy, usage, pause).replace(observed_generation=base.observed_generation)
    conditions = [ready]
    if usage.failed_tests:
        message = stopped_tests_message(usage.failed_tests)
        conditions.append(Condition(type=TESTING, status="False", reason="TestsStopped", message=message))
    if policy.warnings:
        message = " ".join(policy.warnings)
        conditions.append(Condition(type=RULES_APPLY, status="False", reason="RuleIgnored", message=message))
    return base.replace(
        cordoned=math.ceil(usage.cordoned),
        max_cordoned=usage.allowed.cordoned,
        repairing=usage.repairing,
        max_repairing=usage.allowed.repairing,
        quarantined=math.ceil(usage.quarantined),
        acting_since=policy.acting_since,
        conditions=stamped(base.conditions, conditions, now),
    )
