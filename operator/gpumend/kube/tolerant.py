"""Reads a policy whatever it holds, so that an odd one stops neither the operator nor a command."""

from datetime import datetime

from gpumend.api.base import Json
from gpumend.api.policy import PolicySpec, PolicyStatus
from gpumend.plan import policies
from gpumend.plan.snapshot import Policy


def read_policy(body: Json, earlier: Policy | None, now: datetime) -> Policy:
    """A policy that cannot be read at all is invalid. It keeps the nodes that it had, if it had any."""
    try:
        return policies.read_policy(body, earlier, now)
    except Exception as error:
        no_node = PolicySpec.model_validate({"nodeSelector": {"matchLabels": {"": "no label has an empty key"}}})
        problem = f"this release cannot read it: {' '.join(str(error).split())[:300]}"
        return Policy(body["metadata"]["name"], earlier.spec if earlier else no_node, None, problem)


def read_policy_status(body: Json) -> PolicyStatus:
    """A status that cannot be read counts as not yet written. The operator then writes it anew."""
    try:
        return PolicyStatus.model_validate(body.get("status") or {})
    except ValueError:
        return PolicyStatus()
