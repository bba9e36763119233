"""The table of phases. Every change of phase is checked against it, and the manual's diagram is drawn from it."""

from gpumend.api.vocabulary import Phase

TRANSITIONS: dict[Phase, dict[Phase, str]] = {
    Phase.PENDING: {
        Phase.WAITING: "cordoned",
        Phase.REPAIRING: "takes over an order",
        Phase.QUARANTINED: "takes over a quarantine",
        Phase.OBSERVED: "mode Observe",
        Phase.SUCCEEDED: "device plugin restarted",
        Phase.CANCELLED: "fault gone",
    },
    Phase.WAITING: {
        Phase.DRAINING: "gates open",
        Phase.VERIFYING: "may be cured, or is tested",
        Phase.PENDING: "makes way, or Node deleted",
        Phase.SUCCEEDED: "network test over",
        Phase.QUARANTINED: "record unreadable, or Hold deleted",
        Phase.CANCELLED: "called off",
    },
    Phase.DRAINING: {
        Phase.REPAIRING: "pods gone",
        Phase.VERIFYING: "workload evicted",
        Phase.WAITING: "blocked, or waits for recovery",
        Phase.PENDING: "Node deleted",
        Phase.QUARANTINED: "no step left",
        Phase.CANCELLED: "called off",
    },
    Phase.REPAIRING: {
        Phase.VERIFYING: "step done",
        Phase.WAITING: "step failed",
        Phase.SUCCEEDED: "node replaced",
        Phase.QUARANTINED: "record unreadable",
        Phase.CANCELLED: "Node gone",
    },
    Phase.VERIFYING: {
        Phase.SUCCEEDED: "checks passed",
        Phase.WAITING: "checks failed",
        Phase.QUARANTINED: "inconclusive",
        Phase.CANCELLED: "forced release, or a fault goes first",
    },
    Phase.QUARANTINED: {
        Phase.VERIFYING: "release",
        Phase.CANCELLED: "a Hold takes over, or Node gone",
    },
}
"""For each phase, the phases that may follow it, each with its usual cause."""

HOLDING = (Phase.WAITING, Phase.DRAINING, Phase.REPAIRING, Phase.VERIFYING, Phase.QUARANTINED)
"""The phases in which the node is cordoned."""


def check_transition(before: Phase, after: Phase) -> None:
    """Raises if the table does not allow this change of phase."""
    if after is not before and after not in TRANSITIONS.get(before, {}):
        raise RuntimeError(f"a repair cannot go from {before} to {after}")


def diagram() -> str:
    """The table as a Mermaid state diagram."""
    lines = ["stateDiagram-v2", f"    [*] --> {Phase.PENDING}"]
    for before, following in TRANSITIONS.items():
        lines += [f"    {before} --> {after}: {cause}" for after, cause in following.items()]
    return "\n".join(lines)
