"""The NVML reader over the calls that each generation of driver and card has."""

from types import SimpleNamespace

import pynvml as nv
import pytest

from gpumend.node.nvml.reader import NvmlGpu

ECC = {"nvmlDeviceGetEccMode": [1, 1], "nvmlDeviceGetRemappedRows": [0, 0, 0, 0]}


@pytest.fixture
def answers(monkeypatch):
    """By the call's name, or by a field's number and link. Whatever has no answer is not supported."""
    answers = {}

    def call(name):
        def answer(_, *arguments):
            found = answers.get(name, nv.NVMLError(nv.NVML_ERROR_NOT_SUPPORTED))
            if isinstance(found, nv.NVMLError):
                raise found
            return found(*arguments) if callable(found) else found

        return answer

    def field(asked):
        found = answers.get(asked if isinstance(asked, tuple) else (asked, 0))
        code = nv.NVML_ERROR_NOT_SUPPORTED if found is None else nv.NVML_SUCCESS
        return SimpleNamespace(nvmlReturn=code, value=SimpleNamespace(uiVal=(found or 0) % 2**32))

    for name in dir(nv):
        if name.startswith(("nvmlDeviceGet", "nvmlDeviceValidate")):
            monkeypatch.setattr(nv, name, call(name))
    answers["nvmlDeviceGetFieldValues"] = lambda fields: list(map(field, fields))
    return answers


def new_gpu():
    return NvmlGpu(None, "0000:07:00", gpm=False, recording=False)


def sram(exceeded):
    def fill(status):
        status._obj.bThresholdExceeded = exceeded
        return nv.NVML_SUCCESS

    return {"nvmlDeviceGetSramEccErrorStatus": fill}


@pytest.mark.parametrize(
    ("given", "name", "value"),
    [
        (ECC | sram(0), "worn_out", False),
        (sram(1) | {"nvmlDeviceGetEccMode": [0, 0]}, "worn_out", True),
        (sram(1), "worn_out", None),
        (ECC | {"nvmlDeviceGetSramEccErrorStatus": nv.NVMLError(nv.NVML_ERROR_NO_PERMISSION)}, "worn_out", None),
        (ECC | sram(0) | {"nvmlDeviceGetUnrepairableMemoryFlag_v1": 1}, "worn_out", True),
        (ECC | {"nvmlDeviceGetRepairStatus": [0, 0]}, "remap_pending", False),
        (ECC | {"nvmlDeviceGetRepairStatus": [0, 1]}, "remap_pending", True),
        ({"nvmlDeviceValidateInforom": nv.NVMLError(nv.NVML_ERROR_CORRUPTED_INFOROM)}, "inforom_corrupt", True),
        ({}, "inforom_corrupt", False),
        ({(nv.NVML_FI_DEV_RESET_STATUS, 0): 1}, "recovery_action", 1),
        ({(nv.NVML_FI_DEV_RESET_STATUS, 0): 0, (nv.NVML_FI_DEV_DRAIN_AND_RESET_STATUS, 0): 1}, "recovery_action", 4),
        ({(nv.NVML_FI_DEV_RESET_STATUS, 0): 1, (nv.NVML_FI_DEV_GET_GPU_RECOVERY_ACTION, 0): 0}, "recovery_action", 0),
    ],
)
def test_it_reads_the_flags_that_nvidia_smi_prints(answers, given, name, value):
    answers |= given
    assert new_gpu().read().get(name) is value


@pytest.mark.parametrize("call", ["nvmlDeviceGetTemperatureV", "nvmlDeviceGetTemperature"])
@pytest.mark.parametrize(("at_limit", "limit"), [(0, 87), (-2, 89), (None, None)])
def test_the_temperature_limit_outlives_the_thresholds(answers, call, at_limit, limit):
    answers |= {call: 33, "nvmlDeviceGetMarginTemperature": 54}
    answers[nv.NVML_FI_DEV_TEMPERATURE_GPU_MAX_TLIMIT, 0] = at_limit
    row = new_gpu().read()
    assert (row["sample"]["temperature_c"], row["temperature_limit_c"]) == (33, limit)


@pytest.mark.parametrize(
    "field", [nv.NVML_FI_DEV_NVLINK_ERROR_DL_RECOVERY, nv.NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_SUCCESSFUL_EVENTS]
)
def test_errors_are_asked_link_by_link_and_a_silent_link_keeps_its_count(answers, field):
    answers |= {(nv.NVML_FI_DEV_NVLINK_LINK_COUNT, 0): 18, "nvmlDeviceGetNvLinkState": 1, (field, 0): 1, (field, 17): 4}
    gpu = new_gpu()
    assert gpu.read()["error_counts"] == {"nvlink-recoveries": 5}
    answers |= {(field, 0): 2, (field, 17): None}
    gpu.expire()
    row = gpu.read()
    assert (row["error_counts"], row["link_recoveries"]) == ({"nvlink-recoveries": 6}, [(0, 2), (17, 4)])
