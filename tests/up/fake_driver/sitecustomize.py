"""With this folder on PYTHONPATH, NVIDIA's real Python bindings call these constructed functions instead of the driver.

GPU 0 is a data-centre card. GPU 1 is a desktop one, with no ECC, row remapping, throttle times or events.
Writing a number into the file `xid` raises that XID error on GPU 0.
"""

import ctypes
import time
from pathlib import Path

import pynvml

MIB = 2**20
NOT_SUPPORTED, TIMEOUT = 3, 10


def put(pointer, **fields):
    for name, value in fields.items():
        setattr(pointer._obj, name, value)
    return 0


def index(handle):
    return ctypes.cast(handle, ctypes.c_void_p).value - 1


def give_handle(number, pointer):
    ctypes.cast(pointer, ctypes.POINTER(ctypes.c_void_p))[0] = number.value + 1
    return 0


def text(form):
    return lambda handle, buffer, _: setattr(buffer, "value", (form % index(handle)).encode()) or 0


def first_only(function):
    return lambda handle, *rest: NOT_SUPPORTED if index(handle) else function(*rest)


def wait(_, event, __):
    time.sleep(0.05)
    if not (file := Path("xid")).exists() or not (code := file.read_text()):
        return TIMEOUT
    file.unlink()
    return put(event, device=ctypes.cast(1, pynvml.c_nvmlDevice_t), eventData=int(code))


DRIVER = {
    "nvmlInitWithFlags": lambda _: 0,
    "nvmlShutdown": lambda: 0,
    "nvmlDeviceGetCount_v2": lambda out: put(out, value=2),
    "nvmlDeviceGetHandleByIndex_v2": give_handle,
    "nvmlDeviceGetUUID": text("GPU-%d"),
    "nvmlDeviceGetName": text("Card %d"),
    "nvmlDeviceGetUtilizationRates": lambda handle, out: put(out, gpu=80 - 50 * index(handle), memory=5),
    "nvmlDeviceGetMemoryInfo_v2": first_only(lambda out: put(out, used=3000 * MIB, free=5000 * MIB)),
    "nvmlDeviceGetMemoryInfo": lambda _, out: put(out, used=100 * MIB, free=900 * MIB),
    "nvmlDeviceGetPowerUsage": lambda _, out: put(out, value=250_500),
    "nvmlDeviceGetTemperature": lambda _, __, out: put(out, value=61),
    "nvmlDeviceGetClockInfo": lambda _, kind, out: put(out, value={1: 1410}[kind.value]),
    "nvmlDeviceGetViolationStatus": first_only(lambda why, out: put(out, violationTime=(2 + why.value) * 10**9)),
    "nvmlDeviceGetTotalEccErrors": first_only(lambda kind, _, out: put(out, value={0: 9, 1: 0}[kind.value])),
    "nvmlDeviceGetRemappedRows": first_only(lambda corrected, *_: put(corrected, value=4)),
    "nvmlEventSetCreate": lambda _: 0,
    "nvmlDeviceRegisterEvents": first_only(lambda *_: 0),
    "nvmlEventSetWait_v2": wait,
}
pynvml._LoadNvmlLibrary = lambda: None
pynvml._nvmlGetFunctionPointer = DRIVER.__getitem__
