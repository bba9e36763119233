"""A graceful reboot, with a forced one armed before it."""

import logging
from collections.abc import Sequence
from pathlib import Path

from gpumend.api.vocabulary import OrderAction, format_duration
from gpumend.node import hostfs
from gpumend.node.actions.effects import PATH, Effects
from gpumend.node.host import ActionResult

log = logging.getLogger(__name__)

COMMAND_SECONDS = 60.0
WITHOUT_COMMAND = 5.0
"""The forced reboot's delay on a host with no program to ask: long enough for the answer to reach the API."""
_GRACEFUL = (("systemctl", "reboot"), ("reboot",))


def graceful_command(host_root: Path, configured: Sequence[str]) -> list[str] | None:
    for name, *arguments in [tuple(configured)] if configured else _GRACEFUL:
        if program := hostfs.find_program(host_root, name, PATH):
            return [program, *arguments]
    return None


class Rebooter:
    def __init__(self, host_root: Path, effects: Effects, command: Sequence[str], force_after: float | None) -> None:
        self._host_root = host_root
        self._effects = effects
        self._command = command
        self._force_after = force_after
        self._marker = effects.state / "reboot"

    def begun(self, boot_id: str) -> bool:
        # The boot ID is for a host whose /run is on disk.
        return hostfs.read(self._marker) == boot_id

    async def _arm(self, seconds: float, boot_id: str) -> bool:
        """Starts the process that forces the reboot if the graceful one hangs.

        The process that will force the reboot writes the marker itself, so no crash can part the two.
        """
        ran = await self._effects.arm_forced_reboot(seconds, self._marker, boot_id)
        if ran.output.strip() != "armed":
            log.warning("the forced reboot may not happen: %s", hostfs.one_line(ran.output, 300) or "no answer")
        return self.begun(boot_id)

    async def reboot(self, reason: str, boot_id: str) -> ActionResult:
        if refusal := self._effects.refusal(OrderAction.REBOOT_NODE):
            return ActionResult(False, refusal)
        if self.begun(boot_id):
            return ActionResult(True, "a reboot is already under way")
        command = graceful_command(self._host_root, self._command)
        if not command and (self._command or self._force_after is None):
            return ActionResult(False, f"the host has no program {self._command[0] if self._command else 'reboot'}")

        self._effects.tell_host(OrderAction.REBOOT_NODE, f"rebooting this node: {reason}")
        delay = self._force_after if command else WITHOUT_COMMAND
        armed = delay is not None and await self._arm(delay, boot_id)
        fallback = f"a forced reboot follows in {format_duration(delay)}" if delay is not None and armed else ""
        if not command:
            return ActionResult(
                armed, f"the host has no reboot program; {fallback or 'a forced reboot could not be armed'}"
            )
        if not armed:
            self._marker.write_text(boot_id)

        ran = await self._effects.run(OrderAction.REBOOT_NODE, command, seconds=COMMAND_SECONDS)
        # The shutdown that a command begins may well kill it, or keep it from returning.
        if ran.code is None or ran.code <= 0:
            return ActionResult(True, f"ran {' '.join(command)}" + (f"; if that hangs, {fallback}" if armed else ""))
        problem = f"{' '.join(command)} failed (exit {ran.code}): {hostfs.one_line(ran.output, 300)}"
        if armed:
            # Not a failure: the node might be given back, and then go down under new work.
            return ActionResult(True, f"{problem}; {fallback}")
        self._marker.unlink(missing_ok=True)
        return ActionResult(False, problem)
