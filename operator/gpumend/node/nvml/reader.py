"""Reads one GPU through NVML. Any call here may never return, so this runs only in a child process.

Rows are plain dicts with the fields of GpuReading and Sample: they go straight to the parent as JSON.
"""

import contextlib
import ctypes
import math
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

import pynvml as nv

from gpumend.api.vocabulary import short_pci
from gpumend.detect.gpu.clock_events import BUSY
from gpumend.detect.gpu.stuck import FULL_UTILIZATION

Row = dict[str, Any]

SLOW_READS_EVERY = 30.0
"""Seconds between reads of what rarely changes: identity, links, memory repair."""

_WITH_GPM = {9: "Hopper", 10: "Blackwell", 13: "Rubin"}
_ARCHITECTURES = {2: "Kepler", 3: "Maxwell", 4: "Pascal", 5: "Volta", 6: "Turing", 7: "Ampere", 8: "Ada"} | _WITH_GPM
_VIRTUALIZATION = {0: "None", 1: "Passthrough", 2: "VGPU", 3: "HostVGPU", 4: "HostVSGA"}
_GPM_METRICS = {
    name: getattr(nv, f"NVML_GPM_METRIC_{name.upper()}")
    for name in (
        *("graphics_util", "sm_util", "sm_occupancy", "integer_util", "any_tensor_util", "dram_bw_util"),
        *("fp64_util", "fp32_util", "fp16_util", "pcie_tx_per_sec", "pcie_rx_per_sec"),
        *("nvlink_total_rx_per_sec", "nvlink_total_tx_per_sec"),
    )
}
_NO_SUCH_LINK = (nv.NVML_ERROR_NOT_SUPPORTED, nv.NVML_ERROR_INVALID_ARGUMENT)
_PCIE_ERRORS = {nv.NVML_FI_DEV_PCIE_REPLAY_COUNTER: "pcie-replays"}
# A card answers those of its own generation: up to Ampere, Hopper, or Blackwell.
_NVLINK_ERRORS = {
    nv.NVML_FI_DEV_NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL: "nvlink-crc-errors",
    nv.NVML_FI_DEV_NVLINK_CRC_DATA_ERROR_COUNT_TOTAL: "nvlink-crc-errors",
    nv.NVML_FI_DEV_NVLINK_REPLAY_ERROR_COUNT_TOTAL: "nvlink-replays",
    nv.NVML_FI_DEV_NVLINK_RECOVERY_ERROR_COUNT_TOTAL: "nvlink-recoveries",
}
_ERRORS_OF_ONE_LINK = {
    nv.NVML_FI_DEV_NVLINK_ERROR_DL_CRC: "nvlink-crc-errors",
    nv.NVML_FI_DEV_NVLINK_ERROR_DL_REPLAY: "nvlink-replays",
    nv.NVML_FI_DEV_NVLINK_ERROR_DL_RECOVERY: "nvlink-recoveries",
    nv.NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_SUCCESSFUL_EVENTS: "nvlink-recoveries",
    nv.NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_FAILED_EVENTS: "nvlink-failed-recoveries",
}
# Driver 560 has these flags in place of the recovery action, whose numbers they are given here.
_RESET_FLAGS = {nv.NVML_FI_DEV_RESET_STATUS: 1, nv.NVML_FI_DEV_DRAIN_AND_RESET_STATUS: 4}
_SHORTEST_GPM_INTERVAL = 0.11
_BUSY_WITHIN = 2.0


class Counters:
    """Reads one GPU's GPM metrics.

    GPM metrics are differences between two snapshots, so the first read after a pause gives nothing.
    """

    def __init__(self, handle: Any) -> None:
        self._handle = handle
        self._snapshots = [nv.nvmlGpmSampleAlloc(), nv.nvmlGpmSampleAlloc()]
        self._taken_at: float | None = None

    def pause(self) -> None:
        self._taken_at = None

    def read(self) -> dict[str, float] | None:
        before, now = self._taken_at, time.monotonic()
        if before is not None and now - before < _SHORTEST_GPM_INTERVAL:
            return None
        try:
            self._snapshots.reverse()
            nv.nvmlGpmSampleGet(self._handle, self._snapshots[1])
            self._taken_at = time.monotonic()
            return None if before is None else self._metrics()
        except nv.NVMLError:
            self.pause()
            return None

    def _metrics(self) -> dict[str, float]:
        request = nv.c_nvmlGpmMetricsGet_t()
        request.version, request.numMetrics = nv.NVML_GPM_METRICS_GET_VERSION, len(_GPM_METRICS)
        request.sample1, request.sample2 = self._snapshots
        for metric, number in zip(request.metrics, _GPM_METRICS.values(), strict=False):
            metric.metricId = number
        nv.nvmlGpmMetricsGet(request)
        return {
            name: round(metric.value, 5)
            for name, metric in zip(_GPM_METRICS, request.metrics, strict=False)
            if metric.nvmlReturn == nv.NVML_SUCCESS and math.isfinite(metric.value)
        }


class NvmlGpu:
    def __init__(self, handle: Any, pci: str, *, gpm: bool, recording: bool) -> None:
        self.pci = pci
        self._handle = handle
        self._gpm = gpm
        self._recording = recording
        self._errors: list[int] = []
        self._counters: Counters | None = None
        self._identity: Row = {}
        self._slow: Row = {}
        self._slow_read_at = -math.inf
        self._power_limit: int | None = None
        self._max_clock: int | None = None
        self._most_links = 0
        self._known_links: set[int] = set()
        self._error_counts: dict[tuple[int, int], tuple[str, int]] = {}
        """The last answer for each field and link, so that a missing one is no fall, and its return no rise."""
        self.links_changed = False
        """The last read found MIG or the links changed. Either changes what the node's other GPUs should show."""

    def expire(self) -> None:
        """Makes the next read ask for everything."""
        self._slow_read_at = -math.inf

    def read(self) -> Row:
        self._errors, self.links_changed = [], False
        basics = [
            self._ask(call)
            for call in (nv.nvmlDeviceGetUtilizationRates, nv.nvmlDeviceGetMemoryInfo, nv.nvmlDeviceGetPowerUsage)
        ]
        if lost := _unreachable(self._errors, asked=len(basics)):
            self._slow_read_at = -math.inf
            return {"pci": self.pci, **self._identity, "lost": lost}
        if time.monotonic() - self._slow_read_at >= SLOW_READS_EVERY or self._links_are_training():
            self._read_slow()
            self._slow["pcie_lanes"] = self._lanes_under_load(basics[0])
        sample, action = self._sample(*basics), self._recovery_action()
        if not action and nv.NVML_ERROR_RESET_REQUIRED in self._errors:
            action = 1
        readings = {"sample": sample, "recovery_action": action, "busy_pids": self._busy_pids(sample)}
        return {"pci": self.pci, **self._identity, **self._slow, **readings}

    def _recovery_action(self) -> int | None:
        if (action := self._field(nv.NVML_FI_DEV_GET_GPU_RECOVERY_ACTION)) is not None:
            return action
        return next((action for flag, action in _RESET_FLAGS.items() if self._field(flag)), None)

    def _busy_pids(self, sample: Row) -> list[int] | None:
        looks_stuck = (sample["gpu_util"] or 0) >= FULL_UTILIZATION and sample["memory_util"] == 0
        if not looks_stuck or (sample["processes"] or 0) < 2:
            return None
        recent = self._ask(nv.nvmlDeviceGetProcessUtilization, int((time.time() - _BUSY_WITHIN) * 1e6))
        return sorted({each.pid for each in recent if each.smUtil}) if recent else None

    def _links_are_training(self) -> bool:
        """Whether the links or the fabric may come up at any moment, so that an old reading would pass for a fault."""
        links = self._slow.get("nvlinks")
        fewer = links is not None and links < self._most_links and not self._slow["mig_enabled"]
        return fewer or self._slow.get("fabric_ready") is False

    def _read_slow(self) -> None:
        self._slow_read_at = time.monotonic()
        if not self._identity.get("uuid"):
            self._identify()
        earlier = self._slow
        # MIG is read after the links, since turning it on takes them down.
        self._slow = self._links() | self._fabric() | self._settings() | self._memory_health()
        self._slow |= self._early_warnings() | self._temperature_limits()
        self._most_links = max(self._most_links, self._slow["nvlinks"] or 0)
        self.links_changed = bool(earlier) and any(
            earlier[key] != self._slow[key] for key in ("nvlinks", "mig_enabled")
        )

    def _ask(self, call: Callable[..., Any], *arguments: Any) -> Any:
        """Makes one NVML call. None where this card, mode or driver has no answer."""
        try:
            return call(self._handle, *arguments)
        except nv.NVMLError as error:
            self._errors.append(error.value)
            return None

    def _field(self, number: int) -> int | None:
        values = self._ask(nv.nvmlDeviceGetFieldValues, [number])
        return int(values[0].value.uiVal) if values and values[0].nvmlReturn == nv.NVML_SUCCESS else None

    def _identify(self) -> None:
        architecture = self._ask(nv.nvmlDeviceGetArchitecture)
        self._identity = {
            "uuid": self._ask(nv.nvmlDeviceGetUUID),
            "model": self._ask(nv.nvmlDeviceGetName),
            "serial": self._ask(nv.nvmlDeviceGetSerial),
            "vbios": self._ask(nv.nvmlDeviceGetVbiosVersion),
            "minor": self._ask(nv.nvmlDeviceGetMinorNumber),
            "architecture": _ARCHITECTURES.get(architecture),
            "virtualization": _VIRTUALIZATION.get(self._ask(nv.nvmlDeviceGetVirtualizationMode)),
        }
        self._ask(nv.nvmlDeviceValidateInforom)
        self._identity["inforom_corrupt"] = nv.NVML_ERROR_CORRUPTED_INFOROM in self._errors
        self._max_clock = self._ask(nv.nvmlDeviceGetMaxClockInfo, nv.NVML_CLOCK_SM)
        # A profiling query has hung older cards, so they are not even asked whether they support it.
        if self._gpm and architecture in _WITH_GPM and self._counters is None:
            support = self._ask(nv.nvmlGpmQueryDeviceSupport)
            if support and support.isSupportedDevice:
                with contextlib.suppress(nv.NVMLError):
                    self._counters = Counters(self._handle)

    def _settings(self) -> Row:
        self._power_limit = self._ask(nv.nvmlDeviceGetEnforcedPowerLimit)
        persistence, instances = self._ask(nv.nvmlDeviceGetPersistenceMode), self.mig_instances()
        return {
            "persistence_mode": None if persistence is None else bool(persistence),
            "mig_enabled": instances is not None,
            "mig_uuids": instances or [],
        }

    def mig_instances(self) -> list[str] | None:
        """The UUIDs of the GPU's MIG instances, or None if MIG is off."""
        mode = self._ask(nv.nvmlDeviceGetMigMode)
        if not mode or not mode[0]:
            return None
        uuids = []
        for index in range(self._ask(nv.nvmlDeviceGetMaxMigDeviceCount) or 0):
            with contextlib.suppress(nv.NVMLError):  # an empty slot
                uuids.append(nv.nvmlDeviceGetUUID(nv.nvmlDeviceGetMigDeviceHandleByIndex(self._handle, index)))
        return uuids

    def _links(self) -> Row:
        count = self._field(nv.NVML_FI_DEV_NVLINK_LINK_COUNT)
        links = range(nv.NVML_NVLINK_MAX_LINKS if count is None else min(count, nv.NVML_NVLINK_MAX_LINKS))
        earlier_errors = len(self._errors)
        states = [self._ask(nv.nvmlDeviceGetNvLinkState, link) for link in links]
        # A link that could not be asked is not down.
        complete = all(error in _NO_SUCH_LINK for error in self._errors[earlier_errors:])
        peers, switch = set(), False
        for link in (link for link, up in enumerate(states) if up):
            self._known_links.add(link)
            far_end = self._ask(nv.nvmlDeviceGetNvLinkRemoteDeviceType, link)
            switch |= far_end == nv.NVML_NVLINK_DEVICE_TYPE_SWITCH
            if far_end in (None, nv.NVML_NVLINK_DEVICE_TYPE_GPU) and (
                peer := self._ask(nv.nvmlDeviceGetNvLinkRemotePciInfo, link)
            ):
                with contextlib.suppress(ValueError):  # a virtual machine hides the far end
                    peers.add(short_pci(peer.busId))
        answered = [state for state in states if state is not None]
        up_count = sum(answered) if answered and complete else None
        return {"nvlinks": up_count, "nvlink_peers": sorted(peers), "nvswitch": switch, "without_nvlink": count == 0}

    def _memory_health(self) -> Row:
        # Cards without ECC have been seen to answer these questions with nonsense.
        ecc = self._ask(nv.nvmlDeviceGetEccMode)
        if not ecc:
            return {}
        # Switching ECC off does not undo the wear.
        health: Row = {
            "worn_out": _any_known(self._sram_worn_out(), self._ask(nv.nvmlDeviceGetUnrepairableMemoryFlag_v1))
        }
        if not ecc[0]:
            return health
        uncorrected = (nv.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, nv.NVML_VOLATILE_ECC)
        rows = self._ask(nv.nvmlDeviceGetRemappedRows)
        pending = rows[2] if rows else self._ask(nv.nvmlDeviceGetRetiredPagesPendingStatus)
        return health | {
            "uncorrected_errors": self._ask(nv.nvmlDeviceGetTotalEccErrors, *uncorrected),
            "remap_pending": _any_known(pending, *self._ask(nv.nvmlDeviceGetRepairStatus) or ()),
            "remap_failed": bool(rows[3]) if rows else None,
        }

    def _sram_worn_out(self) -> int | None:
        """Only root is told."""
        status = nv.c_nvmlEccSramErrorStatus_v1_t()
        answered = self._ask(nv.nvmlDeviceGetSramEccErrorStatus, ctypes.byref(status)) is not None
        return status.bThresholdExceeded if answered else None

    def _fabric(self) -> Row:
        info = nv.c_nvmlGpuFabricInfo_t()
        if self._ask(nv.nvmlDeviceGetGpuFabricInfo, ctypes.byref(info)) is None:
            return {}
        if info.state == nv.NVML_GPU_FABRIC_STATE_NOT_SUPPORTED:
            return {}
        if info.state != nv.NVML_GPU_FABRIC_STATE_COMPLETED:
            return {"fabric_ready": False}
        if info.status == nv.NVML_ERROR_NOT_SUPPORTED:
            return {"fabric_unsupported": True}
        failure = None if info.status == nv.NVML_SUCCESS else describe(nv.NVMLError(info.status))
        return {"fabric_ready": failure is None, "fabric_error": failure} | ({} if failure else self._fabric_health())

    def _fabric_health(self) -> Row:
        # Older drivers have only the second version, which lacks the summary.
        for info in (nv.c_nvmlGpuFabricInfo_v3_t(), nv.c_nvmlGpuFabricInfo_v2_t()):
            if self._ask(nv.nvmlDeviceGetGpuFabricInfoV, ctypes.byref(info)) is not None:
                unhealthy = getattr(info, "healthSummary", None) == nv.NVML_GPU_FABRIC_HEALTH_SUMMARY_UNHEALTHY
                return {"fabric_health": info.healthMask, "fabric_unhealthy": unhealthy}
        return {}

    def _early_warnings(self) -> Row:
        totals = _PCIE_ERRORS | (_NVLINK_ERRORS if self._known_links else {})
        fields = {(field, 0): name for field, name in totals.items()}
        fields |= {(field, link): name for field, name in _ERRORS_OF_ONE_LINK.items() for link in self._known_links}
        values = self._ask(nv.nvmlDeviceGetFieldValues, list(fields)) or ()
        for (field, name), value in zip(fields.items(), values, strict=False):
            if value.nvmlReturn == nv.NVML_SUCCESS:
                # The low 32 bits are enough, since only rises count.
                self._error_counts[field] = (name, int(value.value.uiVal))
        counts, recoveries = Counter[str](), Counter[int]()
        for (number, link), (name, count) in self._error_counts.items():
            counts[name] += count
            if number in _ERRORS_OF_ONE_LINK and name.endswith("recoveries"):
                recoveries[link] += count
        return {
            "error_counts": dict(counts) or None,
            "link_recoveries": sorted(recoveries.items()),
            "memory_temperature_c": self._field(nv.NVML_FI_DEV_MEMORY_TEMP),
        }

    def _temperature(self) -> int | None:
        degrees: int | None = self._ask(nv.nvmlDeviceGetTemperatureV, nv.NVML_TEMPERATURE_GPU)
        # Older drivers have only the call that NVIDIA is retiring.
        return self._ask(nv.nvmlDeviceGetTemperature, nv.NVML_TEMPERATURE_GPU) if degrees is None else degrees

    def _temperature_limits(self) -> Row:
        threshold = nv.nvmlDeviceGetTemperatureThreshold
        return {
            "temperature_limit_c": self._ask(threshold, nv.NVML_TEMPERATURE_THRESHOLD_GPU_MAX)
            or self.limit_by_margin(),
            "memory_temperature_limit_c": self._ask(threshold, nv.NVML_TEMPERATURE_THRESHOLD_MEM_MAX),
        }

    def limit_by_margin(self) -> int | None:
        """The highest operating temperature of an Ada or later card, for which NVIDIA is retiring the thresholds.

        Such a card gives a margin (T.Limit) that falls as it heats up, and the margin at which it reaches its limit.
        """
        at_limit = self._field(nv.NVML_FI_DEV_TEMPERATURE_GPU_MAX_TLIMIT)
        degrees, margin = self._temperature(), self._ask(nv.nvmlDeviceGetMarginTemperature)
        if at_limit is None or degrees is None or margin is None:
            return None
        return degrees + int(margin) - ctypes.c_int32(at_limit).value

    def _lanes_under_load(self, load: Any) -> int | None:
        """The width of the PCIe link while the GPU works. An idle link may narrow to save power."""
        working = load and load.gpu >= BUSY and load.memory > 0
        return self._ask(nv.nvmlDeviceGetCurrPcieLinkWidth) if working else None

    def _clock_event_reasons(self) -> int | None:
        reasons: int | None = self._ask(nv.nvmlDeviceGetCurrentClocksEventReasons)
        # Drivers before 535 have only the older name.
        return self._ask(nv.nvmlDeviceGetCurrentClocksThrottleReasons) if reasons is None else reasons

    def _pids(self) -> list[int] | None:
        found = []
        for kind in ("Compute", "Graphics"):
            # Drivers before 510 have only the second version.
            for version in ("v3", "v2"):
                if (listed := self._ask(getattr(nv, f"nvmlDeviceGet{kind}RunningProcesses_{version}"))) is not None:
                    found += [process.pid for process in listed]
                    break
            else:
                if kind == "Compute":
                    return None
        return sorted(set(found))

    def _sample(self, load: Any, memory: Any, power: int | None) -> Row:
        pids = self._pids()
        sample = {
            "t": time.monotonic(),
            "pci": self.pci,
            "gpu_util": load and load.gpu,
            "memory_util": load and load.memory,
            "power_mw": power,
            "power_limit_mw": self._power_limit,
            "temperature_c": self._temperature(),
            "memory_used_mib": memory and memory.used >> 20,
            "processes": None if pids is None else len(pids),
            "pids": pids,
            "sm_clock_mhz": self._ask(nv.nvmlDeviceGetClockInfo, nv.NVML_CLOCK_SM),
            "sm_clock_max_mhz": self._max_clock,
            "clock_event_reasons": self._clock_event_reasons(),
        }
        if self._counters:
            # The counters decide only for a GPU that looks stuck without them. Any other is left alone.
            if load and (self._recording or (load.gpu >= FULL_UTILIZATION and load.memory == 0)):
                sample["gpm"] = self._counters.read()
            else:
                self._counters.pause()
        return sample | self._details() if self._recording else sample

    def _details(self) -> Row:
        return {
            "energy_mj": self._ask(nv.nvmlDeviceGetTotalEnergyConsumption),
            # Each of these blocks for 20 ms.
            "pcie_tx_kbps": self._ask(nv.nvmlDeviceGetPcieThroughput, nv.NVML_PCIE_UTIL_TX_BYTES),
            "pcie_rx_kbps": self._ask(nv.nvmlDeviceGetPcieThroughput, nv.NVML_PCIE_UTIL_RX_BYTES),
        }


def _any_known(*flags: int | None) -> bool | None:
    """Whether any flag is set. None if none could be read."""
    known = [flag for flag in flags if flag is not None]
    return any(known) if known else None


def _unreachable(errors: list[int], asked: int) -> str | None:
    if nv.NVML_ERROR_GPU_IS_LOST in errors:
        return "NVML says that it is lost"
    # A GPU off the bus can give "unknown error" too. So can one odd sensor, but not every basic question.
    if len(errors) == asked and errors.count(nv.NVML_ERROR_UNKNOWN) >= 2:
        return "NVML answers every question with an unknown error"
    return None


def describe(error: Any) -> str:
    """An NVML error in words. pynvml asks the library for the words, which a stub or a very old one may lack."""
    try:
        return f"{error} (NVML error {error.value})"
    except nv.NVMLError:
        return f"NVML error {error.value}"
