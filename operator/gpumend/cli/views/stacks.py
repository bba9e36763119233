"""A job's ranks grouped by stack, for `explain job/NAME` and `inspect`."""

from collections.abc import Sequence

from gpumend.api.ranks import RankGroup, Stack
from gpumend.cli.views.screen import FAINT, Screen
from gpumend.observe.text import counted

MOST_GROUPS = 4
MOST_FRAMES = 4


def _stack(stack: Stack, screen: Screen, indent: int, *, everything: bool) -> None:
    for frame in stack.frames[: None if everything else MOST_FRAMES]:
        screen.verbatim(frame, indent=indent)
    for index, frame in enumerate(stack.library_frames[: None if everything else 1]):
        screen.verbatim(f"{'called from' if index else 'now inside'} {frame}", FAINT, indent)


def render(groups: Sequence[RankGroup], screen: Screen, *, everything: bool) -> None:
    if groups:
        screen.heading("Ranks by stack, with the innermost of your own frames first")
    for group in groups[: None if everything else MOST_GROUPS]:
        names = f"rank{'s' * (group.count > 1)} {group.ranks}" if group.ranks else counted(group.count, "rank")
        state = group.state + (
            f" in {group.call}" if group.call else f" ({group.departure})" if group.departure else ""
        )
        where = [f"process {group.pid}" if group.pid else "", f"pod {group.pod}" if group.pod else ""]
        first = " of ".join(filter(None, where)) + (f" on {group.node}" if group.node else "")
        such_as = f", {'such as ' * (group.count > 1)}{first}" if first else ""
        screen.say((names, "bold"), f": {state}{such_as}", indent=2)
        if group.stack:
            _stack(group.stack, screen, 4, everything=everything)
        for other in (group.others or [])[: None if everything else 1]:
            screen.say(("Another of its threads or children:", FAINT), indent=4)
            _stack(other, screen, 6, everything=everything)
    if not everything and len(groups) > MOST_GROUPS:
        screen.say((f"{counted(len(groups) - MOST_GROUPS, 'more group')}; --all shows everything.", FAINT), indent=2)
