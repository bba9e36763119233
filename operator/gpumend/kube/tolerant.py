"""Reads a policy whatever it holds, so that an odd one stops neither the operator nor a command."""

from datetime import datetime

from gpumend.api.base import Json
from gpumend.api.policy import PolicySpec, PolicyStatus
from gpumend.plan import policies
from gpumend.plan.snapshot import Policy


def read_policy(body: Json, earlier: Policy | None, now: datetime) -> Policy:
    """Reads a policy. One that cannot be read at all is invalid, and keeps the nodes that it had."""
    try:
        return policies.read_policy(body, earlier, now)
    except Exception as error:
        no_node = PolicySpec.model_validate({"nodeSelector": {"matchLabels": {"": "no label has an empty key"}}})
        problem = f"this release cannot read it: {' '.join(str(error).split())[:300]}"
        return Policy(body["metadata"]["name"], earlier.spec if earlier else no_node, None, problem)


def read_policy_status(body: Json) -> PolicyStatus:
    """Reads a policy's status. One that cannot be read counts as not yet written."""
    try:
        return PolicyStatus.model_validate(body.get("status") or {})
    except ValueError:
        return PolicyStatus()
