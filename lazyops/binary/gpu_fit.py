"""Whether the kernels of a library run on a machine's GPUs, and if not, the cure."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from lazyops.binary.checks import has_gpu_code
from lazyops.binary.elf.fatbin import (
    LTO_IR,
    MACHINE_CODE,
    PTX,
    Image,
    Source,
    read_gpu_code,
    target_names,
)
from lazyops.errors import LoadError, excerpt
from lazyops.machine.gpu import Machine, dotted, find_machine
from lazyops.machine.nvml import Device

_ORDER_HINT = "set CUDA_DEVICE_ORDER=PCI_BUS_ID, or name the GPUs by UUID"


class Verdict(NamedTuple):
    error: LoadError | None = None
    warnings: tuple[str, ...] = ()
    # What the file was held against. None if it has no kernels to hold against one.
    machine: Machine | None = None

    @property
    def no_gpu(self) -> bool:
        """Whether the error is only that the machine has no GPU."""
        lacks_one = self.machine is not None and self.machine.gpus == ()
        return lacks_one and self.error is not None and self.error.reason == "wrong_gpu"


def judge(path: str, machine: Machine | None = None) -> Verdict:
    """By default for `find_machine()`, whose ValueError is all that this raises.

    Damaged GPU code is an error too. Other faults of the file are left to the other checks.
    """
    if not has_gpu_code(path):
        return Verdict()
    try:
        code = read_gpu_code(path)
    except LoadError as error:
        if error.reason == "too_large":
            return Verdict(warnings=(f"its GPU code is not checked: {error.detail}",))
        return Verdict(error)
    # IR on its own is data for a linker, and is never launched.
    sources = Counter(each for each in code.sources if any(i.kind != LTO_IR for i in each))
    if not sources:
        return Verdict()
    return _Judge(path, sources, code.cuda or 0, machine or find_machine()).verdict()


class _Fit(NamedTuple):
    """How many source files run on a GPU as they are, through PTX, or with a newer driver."""

    gpu: Device
    ready: int
    through_ptx: int
    too_new: int
    driver_needed: tuple[int, int]

    @property
    def running(self) -> int:
        return self.ready + self.through_ptx


class _Judge:
    def __init__(self, path: str, sources: Counter[Source], cuda: int, machine: Machine) -> None:
        self.path = path
        self.sources = sources
        self.images: Source = frozenset().union(*sources)
        self.cuda = cuda
        self.machine = machine

    def verdict(self) -> Verdict:
        machine = self.machine
        fits = [self._fit(gpu) for gpu in {gpu.arch: gpu for gpu in machine.gpus or ()}.values()]
        failing = [fit for fit in fits if not fit.running]
        warnings = [warning for fit in fits if fit.running for warning in self._warnings(fit)]
        if machine.gpus is None:
            warnings.append(f"its kernels are not checked against the GPUs, as {machine.note}")
        elif not machine.is_sure and 0 < len(failing) < len(fits):
            warnings.append(
                f"none of its kernels runs on {_listed([str(fit.gpu) for fit in failing])}, which "
                f"CUDA_VISIBLE_DEVICES may select: {_ORDER_HINT}"
            )
            failing = []
        error = self._error(failing, [fit.gpu for fit in fits if fit.running])
        return Verdict(error, () if error else tuple(warnings), machine)

    def _fit(self, gpu: Device) -> _Fit:
        fitting = {image for image in self.images if image.fits(gpu.arch)}
        ready = through_ptx = too_new = 0
        driver_needed = (0, 0)
        for source, count in self.sources.items():
            if not (images := source & fitting):
                continue
            needed = min(image.driver for image in images)
            if any(image.kind == MACHINE_CODE for image in images):
                ready += count
            elif self.machine.driver is None or self.machine.driver >= needed:
                through_ptx += count
            else:
                too_new += count
                driver_needed = max(driver_needed, needed)
        return _Fit(gpu, ready, through_ptx, too_new, driver_needed)

    def _error(self, failing: list[_Fit], served: list[Device]) -> LoadError | None:
        driver = self.machine.driver
        is_driver_old = driver is not None and driver[0] < self.cuda
        has = f"the driver supports only CUDA {dotted(driver)}" if driver else ""
        if unfit := [fit.gpu for fit in failing if not fit.too_new]:
            detail = f"{self._contents()}, so none runs on {_listed(list(map(str, unfit)))}"
            if is_driver_old:
                detail += f"; it also needs CUDA {self.cuda}, and {has}"
            hint = f"use a build that has that target, or {_how_to_build([*served, *unfit])}"
            if self.cuda >= 13 and min(gpu.arch for gpu in unfit) < 75:
                hint += ", and a CUDA before 13, which dropped the GPUs below sm_75"
            if served and not self.machine.is_stand_in:
                archs = {gpu.arch for gpu in served}
                uuids = ",".join(gpu.uuid for gpu in self.machine.gpus or () if gpu.arch in archs)
                hint += f"; or use only the others, with CUDA_VISIBLE_DEVICES={uuids}"
            return LoadError(self.path, "wrong_gpu", excerpt(detail), excerpt(hint))
        if driver and is_driver_old:
            needed = max([(self.cuda, 0), *(fit.driver_needed for fit in failing)])
            return LoadError(
                self.path,
                "old_driver",
                f"it is built with CUDA {self.cuda}, but {has}",
                f"{_upgrade(needed)}, or use a build for CUDA {driver[0]}",
            )
        if failing:
            needed, gpus = max(fit.driver_needed for fit in failing), [fit.gpu for fit in failing]
            return LoadError(
                self.path,
                "old_driver",
                f"on {_listed(list(map(str, gpus)))} only its PTX fits, which is from CUDA "
                f"{dotted(needed)}, but {has}",
                f"{_upgrade(needed)}, or {_how_to_build(gpus)}",
            )
        if self.machine.gpus == ():
            note = f": {self.machine.note}" if self.machine.note else ""
            return LoadError(
                self.path,
                "wrong_gpu",
                excerpt(f"{self._contents()}, but this machine has no GPU{note}"),
                "run it where there is an NVIDIA GPU, or register a build for the CPU among its "
                "fallbacks",
            )
        return None

    def _warnings(self, fit: _Fit) -> list[str]:
        total, cure = self.sources.total(), _how_to_build([fit.gpu])
        found = []
        if absent := total - fit.running - fit.too_new:
            found.append(
                f"only some kernels run on {fit.gpu}, as it has nothing for that GPU in {absent} "
                f"of its {total} source files: if you need those, {cure}"
            )
        if fit.too_new:
            found.append(
                f"only some kernels run on {fit.gpu}, as the driver is too old for the PTX in "
                f"{fit.too_new} of its {total} source files: {_upgrade(fit.driver_needed)}"
            )
        if fit.through_ptx:
            part = f" in {fit.through_ptx} of its {total} source files"
            found.append(
                f"only PTX fits {fit.gpu}{part if fit.through_ptx < total else ''}, so the first "
                f"launch is slow while the driver compiles it: {cure}"
            )
        return found

    def _contents(self) -> str:
        def of_kind(kind: str) -> list[Image]:
            return [image for image in self.images if image.kind == kind]

        code, ptx = (_listed(target_names(of_kind(kind))) for kind in (MACHINE_CODE, PTX))
        if not code:
            return f"it has only PTX, for {ptx}"
        return f"it has kernels for {code} and " + (f"PTX for {ptx}" if ptx else "no PTX")


def _listed(words: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def _how_to_build(gpus: list[Device]) -> str:
    archs = sorted({gpu.arch for gpu in gpus})
    for_torch = ";".join(dotted(divmod(arch, 10)) for arch in archs)
    for_cmake = ";".join(map(str, archs))
    return (
        f'build it with TORCH_CUDA_ARCH_LIST="{for_torch}" or CMAKE_CUDA_ARCHITECTURES='
        f'"{for_cmake}"'
    )


def _upgrade(version: tuple[int, int]) -> str:
    return f"upgrade the NVIDIA driver to one for CUDA {dotted(version)} or later"
