"""What the driver says of the GPUs besides their samples goes through a recording to its verdict."""

from dataclasses import replace

import pytest

from gpumend.detect.gpu.telemetry import format_line, format_sample, lines_of
from gpumend.detect.readings import GpuReading, Probe, ProbeState, Sample
from gpumend.offline.review import Unreadable
from tests.offline.reading import review, summary

FIRST, SECOND = "0000:07:00", "0000:17:00"


def gpu(t, pci):
    sample = Sample(t, pci, gpu_util=0, memory_util=0)
    return GpuReading(
        pci, model="H100", sample=sample, nvlinks=18, nvswitch=True, fabric_ready=True, fabric_health=0xAA
    )


def with_second(t, **changes):
    return Probe(t, ProbeState.ANSWERED, (gpu(t, FIRST), replace(gpu(t, SECOND), **changes)))


def recording(*probes):
    return "\n".join(format_line(line) for probe in probes for line in lines_of(probe, 0, (FIRST, SECOND)))


@pytest.mark.parametrize(
    ("probe", "fault"),
    [
        (with_second(1, sample=None, lost="gone"), f"{SECOND}/Lost/unreachable Critical RebootNode"),
        (Probe(1, ProbeState.ANSWERED, (gpu(1, FIRST),)), f"{SECOND}/Lost/unreachable Critical RebootNode"),
        (with_second(1, worn_out=True), f"{SECOND}/MemoryError/worn-out Degraded Quarantine"),
        (with_second(1, recovery_action=1), f"{SECOND}/ResetRequired/recovery-action Critical ResetGPU"),
        (with_second(1, nvlinks=16), f"{SECOND}/LinkError/links-down Degraded ResetGPU"),
        (with_second(1, fabric_health=0x9A), "node/LinkError/fabric-unhealthy Degraded WaitForRecovery"),
        (with_second(1, fabric_unhealthy=True), "node/LinkError/fabric-unhealthy Degraded WaitForRecovery"),
        (Probe(1, ProbeState.HUNG, hung_on=SECOND), f"{SECOND}/Hung/nvml Critical ResetGPU"),
    ],
)
def test_a_fault_counts_if_the_recording_ends_with_it(probe, fault):
    assert summary(review(recording(with_second(0), probe))) == [fault]
    assert summary(review(recording(probe, with_second(2)))) == [f"{fault.split()[0]} Info None"]


def test_links_that_every_gpu_has_lost_are_the_switchs_fault():
    lost = Probe(1, ProbeState.ANSWERED, tuple(replace(gpu(1, pci), nvlinks=16) for pci in (FIRST, SECOND)))
    assert summary(review(recording(with_second(0), lost))) == [
        "node/LinkError/switch-links-down Degraded WaitForRecovery"
    ]


@pytest.mark.parametrize(
    ("probe", "words"),
    [
        (Probe(1, ProbeState.UNAVAILABLE, message="the module is not loaded"), "not loaded"),
        (replace(with_second(1), message="GPU 2 cannot be opened"), "GPU 2 cannot be opened"),
        (with_second(1, nvlinks=4, fabric_ready=False), "while the fabric starts"),
    ],
)
def test_an_end_that_is_unknown_is_no_clean_verdict(probe, words):
    with pytest.raises(Unreadable, match=words):
        review(recording(with_second(0), probe))


def test_a_last_round_that_is_cut_short_loses_no_gpu():
    assert summary(review(recording(with_second(0), with_second(1))[:-20])) == []


def test_a_recording_without_states_opens_and_mentions_a_gpu_whose_samples_end():
    samples = [gpu(t, pci).sample for t in range(0, 400, 20) for pci in (FIRST, SECOND) if pci == FIRST or t <= 100]
    result = review("\n".join(map(format_sample, samples)))
    assert (summary(result), result.basis.gpu_count) == ([], 2)
    assert f"{SECOND} at t=100" in result.notes[0]


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ('"state": {"nvlinks": "many"}', "state.nvlinks"),
        ('"driver": {"state": "Hung", "hung_on": "\\u001b"}', "driver"),
    ],
)
def test_a_wrong_state_is_refused_by_name(more, words):
    with pytest.raises(Unreadable, match=words) as refusal:
        review(f'{{"t": 0, "pci": "{FIRST}", {more}}}')
    assert str(refusal.value).isprintable()
