"""What `gpumend break` asks for, what the sandbox answers, and where both are kept on the sandbox's API server."""

from typing import Self

from pydantic import model_validator

from gpumend.api.base import Model
from gpumend.kube.resources import CONFIG_MAPS
from gpumend.sandbox.breaks.choices import CuredBy, What

NAMESPACE = "gpumend-sandbox"
REQUESTS = CONFIG_MAPS.within(NAMESPACE)
"""One ConfigMap for each request. Only the sandbox's own process reads them; no agent or operator does."""
REQUEST_KEY, ANSWER_KEY = "request", "answer"
LONGEST_LINE = 1024
"""The kernel's own limit for a record."""

_ON_A_PORT = (What.PORT_DOWN, What.PORT_FLAP, What.NIC_FIRMWARE)
_ON_THE_NODE = (What.NOTICE, What.HUNG_JOB, What.REJECTS_PODS, What.SLOW_LINK)
_CURABLE = (What.XID, What.HANG, What.FAILING_RESET, What.LOST_RANK)


class BreakRequest(Model):
    nodes: list[str]
    what: What | None = None
    """Only a mend may leave it out, and then mends everything."""
    detail: str | None = None
    gpu: str | None = None
    port: str | None = None
    cured_by: CuredBy | None = None
    mend: bool = False

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        if problem := self._problem_with_arguments() or self._problem_with_options():
            raise ValueError(problem)
        return self

    def _problem_with_arguments(self) -> str | None:
        what, detail = self.what, self.detail
        if not (self.nodes and all(self.nodes)):
            return "a node's name is empty"
        if what is None and not self.mend:
            return f"say what to break, or pass --mend. WHAT is one of {', '.join(What)}"
        if what is What.LOG and self.mend:
            return "a line cannot be taken out of the log"
        if what is What.LOG and not 0 < len((detail or "").strip()) <= LONGEST_LINE:
            return f"log needs the line, in quotes, of up to {LONGEST_LINE:,} characters"
        if what is What.XID and detail is not None and not (detail.isascii() and detail.isdigit() and len(detail) < 5):
            return f"an Xid's code is a number up to 9999, not {detail!r}"
        if detail is not None and what not in (What.LOG, What.XID):
            return f"{what} takes no further argument, and was given {detail!r}"
        return None

    def _problem_with_options(self) -> str | None:
        what = self.what
        if self.port is not None and what not in _ON_A_PORT:
            return f"--port is only for {', '.join(_ON_A_PORT)}"
        if self.gpu is not None and what in (None, *_ON_A_PORT, *_ON_THE_NODE):
            return f"--gpu does not go with {what or 'a mend of everything'}"
        if self.cured_by and what not in _CURABLE:
            return f"--cured-by is only for {', '.join(_CURABLE)}"
        if self.cured_by is CuredBy.RESET and what in (What.FAILING_RESET, What.LOST_RANK):
            return f"no reset cures {what}"
        return None


class NodeAnswer(Model):
    node: str
    done: bool
    message: str
    """What has happened to the machine, or why nothing has."""


class Answer(Model):
    nodes: list[NodeAnswer]
