"""The result of a command that asks the operator for something."""

from gpumend.api.base import Model, Time
from gpumend.api.vocabulary import Phase
from gpumend.cli.state import ClusterState
from gpumend.cli.views.screen import BAD, GOOD, Screen

NO_OPERATOR = " No operator is running, so nothing happens until one does."


class CommandResult(Model):
    ok: bool = True
    node: str | None = None
    remediation: str | None = None
    job: str | None = None
    incident: str | None = None
    phase: Phase | None = None
    until: Time | None = None
    """When a pause ends."""
    message: str
    command: str | None = None
    """What to run next."""


def render(result: CommandResult, screen: Screen) -> None:
    screen.say((result.message, GOOD if result.ok else BAD))
    if result.command:
        screen.command(result.command)


def why_nothing_happens(cluster: ClusterState) -> str:
    if cluster.leader is None:
        return NO_OPERATOR
    return " The fleet is paused, so no step begins until it is resumed." if cluster.fleet.pause.reasons else ""
