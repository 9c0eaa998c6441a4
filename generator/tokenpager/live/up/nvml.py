"""A GPU exporter for hosts without DCGM's: NVML's readings, under dcgm-exporter's names, units and labels.

`up` runs it as `python -m tokenpager.live.up.nvml HOST:PORT`.
"""

import socket
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import pynvml as nvml
from prometheus_client import CollectorRegistry, Metric, start_http_server
from prometheus_client.registry import Collector

XID_WINDOW_SECONDS = 300  # dcgm-exporter's
_XID_COUNT, _LAST_XID = "DCGM_EXP_XID_ERRORS_COUNT", "DCGM_FI_DEV_XID_ERRORS"


def _memory(gpu: Any) -> Any:
    """The second version of the call leaves the driver's reserve out of `used`, as DCGM does."""
    try:
        return nvml.nvmlDeviceGetMemoryInfo(gpu, nvml.nvmlMemory_v2)
    except nvml.NVMLError:
        return nvml.nvmlDeviceGetMemoryInfo(gpu)


def _throttled_nanoseconds(policy: int) -> Callable[[Any], float]:
    return lambda gpu: nvml.nvmlDeviceGetViolationStatus(gpu, policy).violationTime


_READINGS: dict[str, Callable[[Any], float]] = {
    "DCGM_FI_DEV_GPU_UTIL": lambda gpu: nvml.nvmlDeviceGetUtilizationRates(gpu).gpu,
    "DCGM_FI_DEV_FB_USED": lambda gpu: _memory(gpu).used / 2**20,
    "DCGM_FI_DEV_FB_FREE": lambda gpu: _memory(gpu).free / 2**20,
    "DCGM_FI_DEV_POWER_USAGE": lambda gpu: nvml.nvmlDeviceGetPowerUsage(gpu) / 1000,
    "DCGM_FI_DEV_GPU_TEMP": lambda gpu: nvml.nvmlDeviceGetTemperature(gpu, nvml.NVML_TEMPERATURE_GPU),
    "DCGM_FI_DEV_SM_CLOCK": lambda gpu: nvml.nvmlDeviceGetClockInfo(gpu, nvml.NVML_CLOCK_SM),
    "DCGM_FI_DEV_POWER_VIOLATION": _throttled_nanoseconds(nvml.NVML_PERF_POLICY_POWER),
    "DCGM_FI_DEV_THERMAL_VIOLATION": _throttled_nanoseconds(nvml.NVML_PERF_POLICY_THERMAL),
    "DCGM_FI_DEV_ECC_DBE_VOL_TOTAL": lambda gpu: nvml.nvmlDeviceGetTotalEccErrors(
        gpu, nvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, nvml.NVML_VOLATILE_ECC
    ),
    "DCGM_FI_DEV_ROW_REMAP_FAILURE": lambda gpu: nvml.nvmlDeviceGetRemappedRows(gpu)[3],
}


def why_no_gpus() -> str | None:
    try:
        nvml.nvmlInit()
        count = nvml.nvmlDeviceGetCount()
        nvml.nvmlShutdown()
    except nvml.NVMLError as error:
        return str(error)
    return None if count else "it lists no GPU"


class Gpus(Collector):
    """A reading that a GPU does not support is left out, never exported as 0."""

    def __init__(self) -> None:
        nvml.nvmlInit()
        self._gpus: list[tuple[Any, dict[str, str]]] = []
        self._xids: dict[int, list[tuple[float, int]]] = {}  # time and code, by the place of each GPU that tells us
        for index in range(nvml.nvmlDeviceGetCount()):
            with suppress(nvml.NVMLError):  # another job's GPU
                gpu = nvml.nvmlDeviceGetHandleByIndex(index)
                labels = {"gpu": str(index), "UUID": nvml.nvmlDeviceGetUUID(gpu), "Hostname": socket.gethostname()}
                self._gpus.append((gpu, labels | {"modelName": nvml.nvmlDeviceGetName(gpu)}))

    def listen_for_xids(self) -> None:
        """NVML keeps no history of XID errors; it only announces them. WSL2 does not."""
        with suppress(nvml.NVMLError):
            events = nvml.nvmlEventSetCreate()
            for place, (gpu, _) in enumerate(self._gpus):
                with suppress(nvml.NVMLError):
                    nvml.nvmlDeviceRegisterEvents(gpu, nvml.nvmlEventTypeXidCriticalError, events)
                    self._xids[place] = []
            while self._xids:
                self._take_xid(events)

    def _take_xid(self, events: Any) -> None:
        try:
            event = nvml.nvmlEventSetWait_v2(events, 1000)
        except nvml.NVMLError as error:
            time.sleep(0 if error.value == nvml.NVML_ERROR_TIMEOUT else 1)
            return
        # By address, as a GPU that has fallen off the bus (XID 79) no longer gives its UUID.
        for place in (place for place in self._xids if bytes(self._gpus[place][0]) == bytes(event.device)):
            self._xids[place] = [*self._recent_xids(place), (time.monotonic(), event.eventData)]

    def _recent_xids(self, place: int) -> list[tuple[float, int]]:
        return [(at, code) for at, code in self._xids[place] if time.monotonic() - at < XID_WINDOW_SECONDS]

    def collect(self) -> Iterator[Metric]:
        families = {name: Metric(name, "Read through NVML.", "unknown") for name in (*_READINGS, _XID_COUNT, _LAST_XID)}
        for place, (gpu, labels) in enumerate(self._gpus):
            for name, read in _READINGS.items():
                with suppress(nvml.NVMLError):
                    families[name].add_sample(name, labels, read(gpu))
            if (xids := self._xids.get(place)) is not None:
                families[_LAST_XID].add_sample(_LAST_XID, labels, xids[-1][1] if xids else 0)
                counts = Counter(str(code) for _, code in self._recent_xids(place))
                for code, count in (counts or {"": 0}).items():
                    families[_XID_COUNT].add_sample(_XID_COUNT, labels | {"xid": code}, count)
        return iter(families.values())


if __name__ == "__main__":
    host, _, port = sys.argv[1].rpartition(":")
    registry, gpus = CollectorRegistry(), Gpus()
    registry.register(gpus)
    start_http_server(int(port), host, registry)
    gpus.listen_for_xids()
    threading.Event().wait()
