"""Asks NVML, the driver's management library. Unlike CUDA, it leaves a later fork usable."""

from __future__ import annotations

import ctypes
import os
from contextlib import suppress
from typing import NamedTuple

# Some containers and Jetson systems have these, and CUDA, but no NVML.
DEVICE_FILES = ("/dev/nvidiactl", "/dev/nvmap")

_DRIVER_NOT_LOADED = 9
_TEXT_BYTES = 96


class NvmlError(Exception):
    """There may be GPUs, but NVML does not tell."""


class Device(NamedTuple):
    """`arch` is 90 for sm_90. `partitions` has the UUIDs of its MIG devices."""

    arch: int
    name: str = ""
    uuid: str = ""
    partitions: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"sm_{self.arch} ({self.name})" if self.name else f"sm_{self.arch}"


def ask_nvml() -> tuple[tuple[Device, ...], tuple[int, int] | None]:
    """The GPUs, in the order of nvidia-smi, and the driver's CUDA version. Raises NvmlError."""
    try:
        library = ctypes.CDLL("libnvidia-ml.so.1")
    except OSError as error:
        if any(map(os.path.exists, DEVICE_FILES)):
            raise NvmlError(error) from None
        return (), None
    try:
        library.nvmlErrorString.restype = ctypes.c_char_p
        if (status := library.nvmlInit_v2()) == _DRIVER_NOT_LOADED:
            return (), None
        nvml = _Nvml(library)
        nvml.check(status)
        try:
            return nvml.devices(), nvml.driver()
        finally:
            library.nvmlShutdown()
    except AttributeError as error:
        raise NvmlError(error) from None


class _Nvml:
    def __init__(self, library: ctypes.CDLL) -> None:
        self._library = library

    def check(self, status: int) -> None:
        if status:
            words = self._library.nvmlErrorString(status) or b""
            raise NvmlError(words.decode(errors="replace") or f"error {status}")

    def _call(self, name: str, *arguments: object) -> None:
        if not hasattr(self._library, f"nvml{name}"):
            raise NvmlError(f"it has no nvml{name}")
        self.check(self._library[f"nvml{name}"](*arguments))

    def _number(self, name: str, *arguments: object) -> int:
        self._call(name, *arguments, ctypes.byref(number := ctypes.c_int()))
        return number.value

    def _handle(self, name: str, *arguments: object) -> ctypes.c_void_p:
        self._call(name, *arguments, ctypes.byref(handle := ctypes.c_void_p()))
        return handle

    def _text(self, name: str, handle: ctypes.c_void_p) -> str:
        self._call(name, handle, text := ctypes.create_string_buffer(_TEXT_BYTES), _TEXT_BYTES)
        return text.value.decode(errors="replace")

    def driver(self) -> tuple[int, int] | None:
        # The first asks the libcuda in use, which a forward-compatibility package makes newer.
        for name in ("SystemGetCudaDriverVersion_v2", "SystemGetCudaDriverVersion"):
            with suppress(NvmlError):
                major, rest = divmod(self._number(name), 1000)
                return major, rest // 10
        return None

    def devices(self) -> tuple[Device, ...]:
        """Like CUDA, this leaves out a GPU that is lost, or that this process may not use."""
        found, failures = [], []
        for index in range(self._number("DeviceGetCount_v2")):
            try:
                found.append(self._device(self._handle("DeviceGetHandleByIndex_v2", index)))
            except NvmlError as error:
                failures.append(error)
        if failures and not found:
            raise failures[0]
        return tuple(found)

    def _device(self, handle: ctypes.c_void_p) -> Device:
        major = ctypes.c_int()
        minor = self._number("DeviceGetCudaComputeCapability", handle, ctypes.byref(major))
        partitions = []
        with suppress(NvmlError):
            for index in range(self._number("DeviceGetMaxMigDeviceCount", handle)):
                with suppress(NvmlError):
                    partition = self._handle("DeviceGetMigDeviceHandleByIndex", handle, index)
                    partitions.append(self._text("DeviceGetUUID", partition))
        name, uuid = self._text("DeviceGetName", handle), self._text("DeviceGetUUID", handle)
        return Device(10 * major.value + minor, name, uuid, tuple(partitions))
