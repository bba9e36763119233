"""What a server's metrics and connections say. The pages are written from each server's source, and not recorded."""

from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpumend.api import keys
from gpumend.detect.servers.declared import declared
from gpumend.detect.servers.kinds import KINDS
from gpumend.detect.servers.pages import Failure, read_flag, read_metrics
from gpumend.detect.servers.watch import Answer, Connection, ServerWatch

NOW = datetime(2027, 1, 1, tzinfo=UTC)
UNANSWERED = Connection(has_received=True, has_sent=False, received_age=30, sent_age=30)
KEPT_ALIVE = Connection(has_received=True, has_sent=True, received_age=31, sent_age=30)


def vllm(steps=900, running=2, engine=0, **more):
    labels = f'engine="{engine}",model_name="m"'
    others = {
        "awake": f'vllm:engine_sleep_state{{{labels},sleep_state="awake"}}',
        "deferred": f'vllm:num_requests_waiting_by_reason{{{labels},reason="deferred"}}',
        "waiting": f"vllm:num_requests_waiting{{{labels}}}",
        "cache": f"vllm:kv_cache_usage_perc{{{labels}}}",
        "updates": f"vllm:rl_weight_update_operations_in_flight{{{labels}}}",
    }
    return (
        "# TYPE vllm:iteration_tokens_total histogram\n"
        f'vllm:iteration_tokens_total_bucket{{{labels},le="+Inf"}} {steps}\n'
        f"vllm:iteration_tokens_total_count{{{labels}}} {steps}\n"
        f"vllm:num_requests_running{{{labels}}} {running}\n"
    ) + "".join(f"{others[name]} {value}\n" for name, value in more.items())


def sglang(tokens=900, running=2, active=2, endpoint="/v1/chat/completions", prefix="sglang:"):
    return (
        f'{prefix}realtime_tokens_total{{mode="decode",tp_rank="0"}} {tokens}\n'
        f'{prefix}num_running_reqs{{tp_rank="0"}} {running}\n'
        f'{prefix}http_requests_active{{endpoint="/metrics",method="GET"}} 1\n'
        f'{prefix}http_requests_active{{endpoint="{endpoint}",method="POST"}} {active}\n'
    )


def llama(steps=900, processing=1):
    return f"llamacpp:n_decode_total {steps}\nllamacpp:requests_processing {processing}\n"


def first_report(page_at, connections=(), kinds=KINDS, seconds=8 * 3600, **answer):
    """The time and the report, for a server whose GPUs stand still and that is asked whenever the agent would."""
    watch = ServerWatch(8000, kinds, 120)
    for t in range(0, seconds, 5):
        if not watch.has_given_up and watch.is_due(t, connections):
            page = page_at(t)
            failure = page if isinstance(page, Failure) else None
            metrics = None if failure else read_metrics(page.encode(), kinds)
            watch.feed(t, Answer(metrics, failure, **{"can_pause": False, **answer}), connections)
        if found := watch.hung(t, NOW, worked=False):
            return t, found
    return None


HUNG = {
    "vLLM": (lambda t: vllm(), (), 2),
    "vLLM whose gauges froze at zero": (lambda t: vllm(running=0), [UNANSWERED, KEPT_ALIVE], 1),
    "vLLM with one hung engine of two": (lambda t: vllm() + vllm(steps=t + 1, running=0, engine=1), (), 2),
    "vLLM with more waiting than deferred": (lambda t: vllm(running=0, waiting=5, deferred=2), (), 3),
    "vLLM that has stopped answering": (lambda t: Failure.SILENT if t else vllm(), [KEPT_ALIVE], 1),
    "SGLang": (lambda t: sglang(), (), 2),
    "SGLang without colons": (lambda t: sglang(prefix="sglang_"), (), 2),
    "SGLang whose scheduler never heard of them": (lambda t: sglang(running=0, active=4), (), 4),
    "llama.cpp": (lambda t: llama(), (), 1),
}


@pytest.mark.parametrize("case", HUNG)
def test_a_hang_is_reported_after_two_minutes(case):
    page_at, connections, requests = HUNG[case]
    t, server = first_report(page_at, connections)
    assert (t, server.kind, server.requests, server.may_be_paused) == (120, case.split()[0], requests, None)


LEFT_ALONE = {
    "idle all night": (lambda t: vllm(running=0), [KEPT_ALIVE]),
    "idle llama.cpp": (lambda t: llama(processing=0), [KEPT_ALIVE]),
    "idle SGLang that is scraped": (lambda t: sglang(running=0, active=0), ()),
    "loading": (lambda t: Failure.LOADING, [UNANSWERED]),
    "silent before it has served": (lambda t: Failure.SILENT, [UNANSWERED]),
    "warming up before its first step": (lambda t: vllm(steps=0), [UNANSWERED]),
    "asleep": (lambda t: vllm(awake=0), [UNANSWERED]),
    "vLLM updating its weights": (lambda t: vllm(updates=1), [UNANSWERED]),
    "SGLang updating its weights": (lambda t: sglang(endpoint="/update_weights_from_disk"), [UNANSWERED]),
    "a long prefill": (lambda t: vllm(cache=t / 1e5), [UNANSWERED]),
    "overloaded": (lambda t: vllm(steps=1 + t // 100, waiting=5000), [UNANSWERED] * 5000),
    "overloaded, with metrics that come late": (
        lambda t: Failure.SILENT if t % 60 else vllm(steps=t + 1),
        [UNANSWERED],
    ),
    "waiting for another server's cache": (lambda t: vllm(running=0, waiting=1, deferred=1), [UNANSWERED]),
    "a client that does not read": (lambda t: vllm(running=0), [UNANSWERED._replace(backed_up=True)]),
    "a request now and then": (lambda t: vllm(running=int(t % 200 < 100)), ()),
    "an engine that keeps being restarted": (lambda t: vllm(steps=5 - t // 100 % 5), ()),
    "unknown": (lambda t: "requests_waiting 4\nsteps_total 9\n", [UNANSWERED]),
    "without metrics": (lambda t: Failure.NOT_FOUND, [UNANSWERED]),
    "metrics that are no counts": (lambda t: vllm(steps="NaN"), [UNANSWERED]),
}


@pytest.mark.parametrize("case", LEFT_ALONE)
def test_it_is_left_alone(case):
    assert first_report(*LEFT_ALONE[case], seconds=8 * 3600 if "night" in case else 900) is None


def test_a_server_that_can_be_paused_is_left_alone_while_it_is_and_otherwise_unproven():
    assert first_report(lambda t: vllm(), seconds=900, paused=True, can_pause=True) is None
    assert first_report(lambda t: vllm(), can_pause=True)[1].may_be_paused
    assert first_report(lambda t: vllm(), can_pause=None)[1].may_be_paused
    paused_before = 'sglang:http_requests_total{endpoint="/pause_generation"} 1\n'
    assert first_report(lambda t: sglang() + paused_before)[1].may_be_paused


def test_an_idle_llama_cpp_is_asked_once_so_that_it_can_fall_asleep():
    asked = []
    first_report(lambda t: asked.append(t) or llama(processing=0), [KEPT_ALIVE])
    assert asked == [0]


def test_the_port_of_an_unknown_server_is_asked_ever_more_rarely():
    asked = []
    first_report(lambda t: asked.append(t) or "up 1\n", seconds=3600)
    assert len(asked) < 12 and asked[-1] - asked[-2] == 600


def test_a_sum_of_series_with_labels_is_the_waiting_work_of_another_server():
    annotations = {keys.SERVER_PROGRESS: "steps", keys.SERVER_WAITING: 'queue{name="a.b"} + batch'}
    kinds = declared((), annotations).kinds
    page = 'steps{model="x"} 4\nsteps{model="y"} 0\nqueue{name="a.b"} 2\nqueue{name="axb"} 50\nbatch 1\n'
    assert first_report(lambda t: page, kinds=kinds)[1].requests == 3
    assert first_report(lambda t: vllm(), kinds=kinds, seconds=900) is None


@pytest.mark.parametrize(
    ("annotations", "problem"),
    [
        ({keys.SERVER_PORT: "http"}, "a port's number"),
        ({keys.SERVER_PORT: "65536"}, "a port's number"),
        ({keys.SERVER_WAITING: "queue"}, f"needs {keys.SERVER_PROGRESS}"),
        ({keys.SERVER_PROGRESS: "rate(steps[1m])"}, "must name up to 8 metrics"),
        ({keys.SERVER_PROGRESS: "steps{model=x}"}, "must name up to 8 metrics"),
        ({keys.SERVER_PROGRESS: "+".join("a" * 9)}, "must name up to 8 metrics"),
    ],
)
def test_a_wrong_annotation_is_named(annotations, problem):
    with pytest.raises(ValueError, match=problem):
        declared((), annotations)


def test_a_port_for_ranks_is_never_asked_unless_it_is_named():
    ports = [
        {"containerPort": 8000},
        {"containerPort": 29500},
        {"containerPort": 1234, "name": "pytorchjob-port"},
        {"containerPort": 9000, "protocol": "UDP"},
    ]
    assert declared(ports, {}).ports == (8000,)
    assert declared(ports, {keys.SERVER_PORT: "1234"}).ports == (1234,)
    assert declared(ports, {keys.SERVER_PORT: "never"}).ports == ()


def test_a_page_with_too_many_series_is_not_parsed():
    assert read_metrics("".join(vllm(engine=n) for n in range(5000)).encode(), KINDS) is None
    assert read_metrics((vllm() + 'other{a="b"} 1\n' * 400_000).encode(), KINDS).kind.name == "vLLM"


@given(st.lists(st.sampled_from([*'{}=",\\ \n#1e-', "vllm:num_requests_running", "engine", "é", "\0"]), max_size=30))
def test_any_page_gives_counts_or_nothing(pieces):
    page = ("vllm:num_requests_running" + "".join(pieces)).encode()
    metrics = read_metrics(page, KINDS)
    assert metrics is None or all(0 <= engine.waiting < float("inf") for engine in metrics.engines.values())
    assert read_flag(page, "is_paused") is None
