"""An inference server that has requests waiting, and serves none of them."""

from typing import Annotated

from pydantic import Field

from gpumend.api.base import Model, Time


class HungServer(Model):
    kind: Annotated[str, Field(max_length=64)] | None = None
    """vLLM, SGLang or llama.cpp. Absent for a server whose metrics its pod's annotations name."""
    port: int
    """The port at which it was asked."""
    since: Time
    """Since when requests have waited with no progress."""
    requests: int = 1
    """How many waited when it was found."""
    silent: bool | None = None
    """Its metrics page does not answer either."""
    may_be_paused: bool | None = None
    """It can be paused from outside, as for a weight update, so the hang is not proven."""
