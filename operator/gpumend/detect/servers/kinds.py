"""The table of known servers: which of each one's metrics show progress, waiting work and a pause."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

METRICS_PATH = "/metrics"
SLEEP_PATH = "/props"
"""llama.cpp's page that says whether it sleeps. It is read first, because a request for the metrics wakes the model."""


def plain(name: str) -> str:
    """A metric's name without colons, which SGLang can be told to leave out."""
    return name.replace(":", "_")


@dataclass(frozen=True)
class Series:
    name: str
    labels: Mapping[str, str] = field(default_factory=dict)
    """A regular expression for each label that must match."""

    def matches(self, labels: Mapping[str, str]) -> bool:
        return all(re.fullmatch(pattern, labels.get(key, "")) for key, pattern in self.labels.items())


def _series(*names: str, **labels: str) -> tuple[Series, ...]:
    return tuple(Series(plain(name), labels) for name in names)


@dataclass(frozen=True)
class ServerKind:
    """One row. The series of each field are added up."""

    name: str | None
    progress: tuple[Series, ...]
    """Counters that rise with each step. At zero, the server has never served."""
    waiting: tuple[Series, ...] = ()
    """The requests that its engine has."""
    accepted: tuple[Series, ...] = ()
    """The requests that its front end has, which its engine may not have heard of."""
    deferred: tuple[Series, ...] = ()
    """Those that wait for something else, such as another server's KV cache."""
    signs_of_life: tuple[Series, ...] = ()
    """Any change of these shows that the engine runs."""
    paused: tuple[Series, ...] = ()
    """Above zero while it updates its weights."""
    awake: tuple[Series, ...] = ()
    """Zero while it sleeps."""
    was_paused: tuple[Series, ...] = ()
    """Above zero once somebody has paused it."""
    engine_label: str = ""
    """The label that tells its data-parallel engines apart."""
    pause_path: str | None = None
    """A page with `is_paused`, which only a server that can be paused has."""
    generate_path: str | None = None
    """A page that makes an idle engine take one step."""
    gauges_freeze: bool = False
    """A hang can leave its gauges at zero, so its connections count too."""
    scrape_keeps_awake: bool = False

    @property
    def series(self) -> tuple[Series, ...]:
        gauges = (*self.waiting, *self.accepted, *self.deferred)
        return (*self.progress, *gauges, *self.signs_of_life, *self.paused, *self.awake, *self.was_paused)


_UPDATES = "/update_weights.*|/init_weights_update_group|/load_lora_adapter.*"

VLLM = ServerKind(
    "vLLM",
    progress=_series("vllm:iteration_tokens_total_count", "vllm:generation_tokens_total"),
    waiting=_series("vllm:num_requests_running", "vllm:num_requests_waiting"),
    deferred=_series("vllm:num_requests_waiting_by_reason", reason="deferred"),
    signs_of_life=_series("vllm:kv_cache_usage_perc", "vllm:prompt_tokens_total"),
    paused=_series("vllm:rl_weight_update_operations_in_flight"),
    awake=_series("vllm:engine_sleep_state", sleep_state="awake"),
    engine_label="engine",
    pause_path="/is_paused",
    generate_path="/health_generate",
    gauges_freeze=True,
)
SGLANG = ServerKind(
    "SGLang",
    progress=_series("sglang:realtime_tokens_total"),
    waiting=_series("sglang:num_running_reqs", "sglang:num_queue_reqs"),
    accepted=_series("sglang:http_requests_active", endpoint="/generate|/v1/(chat/)?completions|/v1/embeddings"),
    deferred=_series("sglang:num_decode_transfer_queue_reqs", "sglang:num_decode_prealloc_queue_reqs"),
    signs_of_life=_series("sglang:scheduler_iterations_total", "sglang:generation_tokens_total"),
    paused=_series("sglang:http_requests_active", endpoint=_UPDATES),
    was_paused=_series("sglang:http_requests_total", endpoint="/pause_generation|/release_memory_occupation"),
    generate_path="/health_generate",
    gauges_freeze=True,
)
LLAMA_CPP = ServerKind(
    "llama.cpp",
    progress=_series("llamacpp:n_decode_total"),
    # What it calls deferred are the requests that queue for a slot.
    waiting=_series("llamacpp:requests_processing", "llamacpp:requests_deferred"),
    scrape_keeps_awake=True,
)
KINDS = (VLLM, SGLANG, LLAMA_CPP)
