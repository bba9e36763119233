"""The reader's answers against nvidia-smi's report of the same card."""

import json
import os
import subprocess
import time
from xml.etree import ElementTree

import pynvml as nv
import pytest

from gpumend.node.nvml import child
from gpumend.node.nvml.reader import NvmlGpu
from tests.gpu.test_real_gpu import first_gpu, gpumend, libraries

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def gpu():
    return first_gpu()


@pytest.fixture(scope="module")
def report(gpu):
    xml = subprocess.run(["nvidia-smi", "-q", "-x", "-i", gpu.uuid], capture_output=True, text=True, check=True)
    return ElementTree.fromstring(xml.stdout)


@pytest.fixture(scope="module")
def handle(gpu):
    directory = libraries().directory
    assert child.start(directory and str(directory)) is None
    yield nv.nvmlDeviceGetHandleByUUID(gpu.uuid)
    nv.nvmlShutdown()


def flag(report, *names):
    answers = {report.findtext(f".//{name}") for name in names} & {"Yes", "No"}
    return "Yes" in answers if answers else None


def test_the_memorys_flags_are_those_that_nvidia_smi_prints(gpu, report):
    worn_out = flag(report, "sram_threshold_exceeded", "unrepairable_memory")
    if worn_out is None or os.geteuid():
        pytest.skip("the SRAM flag needs root, and Ampere or newer")
    pending = flag(report, "remapped_row_pending", "channel_repair_pending", "tpc_repair_pending")
    assert (gpu.worn_out, gpu.remap_pending) == (worn_out, pending)


def test_the_inforom_is_valid_and_quick_to_check(gpu, handle):
    began = time.monotonic()
    nv.nvmlDeviceValidateInforom(handle)
    assert time.monotonic() - began < 5  # The deadline for all of a GPU's answers is 30.
    assert not gpu.inforom_corrupt


def test_the_margin_gives_the_limit_that_the_threshold_gives(gpu, handle):
    if gpu.architecture not in ("Ada", "Hopper", "Blackwell", "Rubin"):
        pytest.skip("older cards have no margin")
    threshold = nv.nvmlDeviceGetTemperatureThreshold(handle, nv.NVML_TEMPERATURE_THRESHOLD_GPU_MAX)
    assert NvmlGpu(handle, gpu.pci, gpm=False, recording=False).limit_by_margin() == pytest.approx(threshold, abs=3)
    old = nv.nvmlDeviceGetTemperature(handle, nv.NVML_TEMPERATURE_GPU)
    assert nv.nvmlDeviceGetTemperatureV(handle, nv.NVML_TEMPERATURE_GPU) == pytest.approx(old, abs=2)


def test_each_link_answers_for_its_errors(gpu):
    if not gpu.nvlinks:
        pytest.skip("no NVLink is up")
    assert "nvlink-recoveries" in gpu.error_counts
    assert [link for link, _ in gpu.link_recoveries] == list(range(gpu.nvlinks))


def test_a_joined_fabric_gives_its_health(gpu):
    if not gpu.fabric_ready:
        pytest.skip("the GPU is in no fabric")
    assert (gpu.fabric_health is not None, gpu.fabric_unhealthy) == (True, False)


def test_a_recording_has_the_cards_state_and_no_fault(gpu, tmp_path):
    file = tmp_path / "recording"
    assert gpumend("record", str(file), "--duration", "2s").returncode == 0
    assert json.loads(file.read_text().splitlines()[0])["state"]["model"] == gpu.model
    done = gpumend("analyze", str(file))
    assert done.returncode == 0, done.stdout + done.stderr
