"""The GPUs that CUDA would see here and their driver, or what stands in for them."""

from __future__ import annotations

import functools
import os
import re
from typing import NamedTuple

from lazyops.machine.nvml import Device, NvmlError, ask_nvml

Version = tuple[int, int]


class Machine(NamedTuple):
    # None if they could not be found out.
    gpus: tuple[Device, ...] | None
    # The newest CUDA that the driver supports. None if unknown, and then not held against a file.
    driver: Version | None = None
    # Whether `gpus` was given by an option or a variable.
    is_stand_in: bool = False
    # False if only some of `gpus` are visible, and only CUDA could tell which.
    is_sure: bool = True
    # Why there is no GPU, or none is known.
    note: str = ""

    def __str__(self) -> str:
        gpus = (", " if self.is_sure else " or ").join(dict.fromkeys(map(str, self.gpus or ())))
        gpus = gpus or ("unknown GPUs" if self.gpus is None else "no GPU")
        driver = f", with a driver for CUDA {dotted(self.driver)}" if self.driver else ""
        return gpus + (f" ({self.note})" if self.note else "") + driver


def dotted(version: Version) -> str:
    return f"{version[0]}.{version[1]}"


def find_machine(gpu: str | None = None, driver: str | None = None) -> Machine:
    """The machine that these texts of --gpu and --driver describe. Raises ValueError.

    For a None, LAZYOPS_GPU or LAZYOPS_DRIVER speaks, and failing that the real machine. The real
    driver is not taken for that of a stand-in GPU.
    """
    gpu, gpu_origin = _setting(gpu, "--gpu", "LAZYOPS_GPU")
    driver, driver_origin = _setting(driver, "--driver", "LAZYOPS_DRIVER")
    version = None if driver is None else _parse_driver(driver, driver_origin)
    if gpu is not None:
        return Machine(_parse_gpus(gpu, gpu_origin), version, is_stand_in=True)
    machine = _visible_part(_whole_machine())
    return machine._replace(driver=version or (machine.driver if machine.gpus else None))


def _setting(text: str | None, option: str, variable: str) -> tuple[str | None, str]:
    return (os.environ.get(variable) or None, variable) if text is None else (text, option)


def _parse_gpus(text: str, origin: str) -> tuple[Device, ...]:
    if text.strip().lower() == "none":
        return ()
    gpus = []
    for word in re.split(r"[,;\s]+", text.strip().lower()):
        match = re.fullmatch(r"(?:sm_?([1-9][0-9]{1,2})|([1-9][0-9]?\.[0-9]))[af]?", word)
        arch = int(match[1] or match[2].replace(".", "")) if match else 0
        if arch < 20:
            raise ValueError(
                f"{origin} takes targets such as sm_90 or 9.0 (an H100), several with commas, "
                f"or none; got {text[:100]!r}"
            )
        gpus.append(Device(arch))
    return tuple(dict.fromkeys(gpus))


def _parse_driver(text: str, origin: str) -> Version:
    match = re.fullmatch(r"([1-9][0-9]?)(?:\.([0-9]{1,2})(?:\.[0-9]+)?)?", text.strip())
    if not match:
        raise ValueError(
            f'{origin} takes what nvidia-smi shows as "CUDA Version", such as 12.8, and not the '
            f"driver's own number; got {text[:100]!r}"
        )
    return int(match[1]), int(match[2] or 0)


@functools.cache
def _whole_machine() -> Machine:
    """Asked once, since waking an idle GPU can take seconds."""
    try:
        return Machine(*ask_nvml())
    except NvmlError as error:
        return Machine(None, note=f"NVML failed: {error}")


def _visible_part(machine: Machine) -> Machine:
    setting = os.environ.get("CUDA_VISIBLE_DEVICES")
    if setting is None or machine.gpus == ():
        return machine
    words = [word.strip() for word in setting.split(",")]
    hidden = Machine((), note=f"CUDA_VISIBLE_DEVICES is {setting[:200]!r}")
    if machine.gpus is None:
        return machine if re.match(r"\+?[0-9]|GPU-|MIG-", words[0]) else hidden
    chosen = _choose(machine.gpus, words)
    if not chosen:
        return hidden
    # NVML counts in the order of the bus. CUDA, unless told to, puts the fastest first.
    if (
        not words[0].startswith(("GPU-", "MIG-"))
        and os.environ.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID"
        and len(chosen) < len(machine.gpus)
        and len({gpu.arch for gpu in machine.gpus}) > 1
    ):
        return machine._replace(is_sure=False)
    return machine._replace(gpus=tuple(chosen))


def _choose(gpus: tuple[Device, ...], words: list[str]) -> list[Device]:
    """CUDA stops at the first word that does not name exactly one GPU, and refuses a repeat."""
    chosen: list[Device] = []
    for word in words:
        if index := re.match(r"\+?0*([0-9]{1,9})", word):
            named = list(gpus[int(index[1]) :][:1])
        elif word.startswith(("GPU-", "MIG-GPU-")):
            prefix = word.removeprefix("MIG-").partition("/")[0].lower()
            named = [gpu for gpu in gpus if gpu.uuid.lower().startswith(prefix)]
        elif word.startswith("MIG-"):
            prefix = word.lower()
            named = [g for g in gpus for uuid in g.partitions if uuid.lower().startswith(prefix)]
        else:
            break
        if len(named) != 1:
            break
        if named[0] not in chosen:
            chosen += named
        elif not word.startswith("MIG-"):
            return []
    return chosen
