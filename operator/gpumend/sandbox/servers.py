"""A simulated vLLM server: its port, and the pages that it answers with."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from gpumend.detect.servers.kinds import METRICS_PATH
from gpumend.detect.servers.pages import Failure, Page
from gpumend.detect.servers.watch import Connection


@dataclass(eq=False)
class SimulatedServer:
    works: Callable[[], bool]
    """Whether its engine takes steps."""
    requests: int = 3
    asleep: bool = False
    number: int = 8000
    _steps: int = 1

    async def connections(self) -> Sequence[Connection]:
        return ()

    async def get(self, path: str, seconds: float) -> Page:
        if path != METRICS_PATH:
            return Failure.NOT_FOUND
        self._steps = time.monotonic_ns() if self.works() else self._steps
        lines = (
            f'vllm:iteration_tokens_total_count{{engine="0"}} {self._steps}',
            f'vllm:num_requests_running{{engine="0"}} {self.requests}',
            f'vllm:engine_sleep_state{{engine="0",sleep_state="awake"}} {int(not self.asleep)}',
        )
        return "\n".join(lines).encode()
