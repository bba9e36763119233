"""What `cleanup` has done, and what it leaves to a person."""

from gpumend.api import keys
from gpumend.api.base import Model
from gpumend.cli.views.screen import BAD, WARN, Screen
from gpumend.observe.text import counted, some


class HeldNode(Model):
    node: str
    reason: str
    planned: bool = False
    """It is held for planned work, and nothing is known to be wrong with it."""


class Cleanup(Model):
    withdrawn_orders: list[str] = []
    withdrawn_queries: list[str] = []
    """The nodes whose agents were being asked about a job."""
    running_orders: list[str] = []
    restored_nodes: list[str] = []
    conditions_removed: int = 0
    pod_conditions_removed: int = 0
    unfinished_maintenances: list[str] = []
    """A new operator would go on with these."""
    cordoned_nodes: list[HeldNode] = []
    released_nodes: list[str] = []
    pause_stays: bool = False
    warnings: list[str] = []
    errors: list[str] = []


def render(done: Cleanup, screen: Screen) -> None:
    for what, names in (
        ("Released", done.released_nodes),
        ("Withdrew an order that had not begun on", done.withdrawn_orders),
        ("Withdrew a question about a job on", done.withdrawn_queries),
        ("Restored labels and paused monitors on", done.restored_nodes),
        ("A reset or reboot has begun, and cannot be called off, on", done.running_orders),
    ):
        if names:
            screen.say(f"{what} {some(names, 10)}.")
    if done.conditions_removed:
        screen.say(f"Removed the {keys.NODE_CONDITION} condition from {counted(done.conditions_removed, 'node')}.")
    if done.pod_conditions_removed:
        screen.say(f"Removed the {keys.POD_CONDITION} condition from {counted(done.pod_conditions_removed, 'pod')}.")
    for planned, heading in (
        (False, "These nodes stay cordoned, because their GPUs were not proved healthy:"),
        (True, "These nodes stay out for planned work. Nothing is known to be wrong with them:"),
    ):
        if rows := [(held.node, held.reason) for held in done.cordoned_nodes if held.planned == planned]:
            screen.heading(heading)
            screen.table((), rows)
    if done.cordoned_nodes:
        screen.heading("To return one to service, with no operator running:", "")
        screen.command("kubectl gpumend cleanup --release NODE")
        screen.say("or, without the plugin:")
        screen.command(f"kubectl annotate node NODE {keys.HOLD}- && kubectl uncordon NODE")
    elif not (done.released_nodes or done.errors):
        screen.say("gpumend holds no node.")
    if done.unfinished_maintenances:
        screen.heading("Planned work is unfinished, and the next operator would go on with it. To cancel it:", "")
        screen.command(f"kubectl delete gpumaintenance {' '.join(done.unfinished_maintenances)}")
    if done.pause_stays:
        screen.heading("The fleet stays paused. After a new install, run: kubectl gpumend resume", "")
    for warning in done.warnings:
        screen.say((warning, WARN))
    for error in done.errors:
        screen.say((f"Not done for {error}", BAD))
