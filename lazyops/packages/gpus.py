"""Whether a package's kernels run on a machine, from the verdict on each of its files."""

from __future__ import annotations

from collections.abc import Sequence

from lazyops.binary.checks import has_gpu_code
from lazyops.errors import LoadError
from lazyops.machine.gpu import Machine, find_machine

NO_GPU = "it has GPU code, and this machine has no GPU: --gpu asks about one"


def gpu_findings(
    files: Sequence[str], loaded: Sequence[str], machine: Machine | None
) -> tuple[LoadError | None, list[tuple[str, str]]]:
    """The error, and a file and a warning for all else.

    A package may hold a build for each GPU, or extras for one, so it fails only if none runs of
    the files that it has `loaded` or, without such, of all its `files`.
    """
    if not (paths := list(filter(has_gpu_code, loaded)) or list(filter(has_gpu_code, files))):
        return None, []
    machine = machine or find_machine()
    if machine.gpus == () and not machine.is_stand_in:
        return None, [(paths[0], NO_GPU)]
    from lazyops.binary.gpu_fit import judge

    verdicts = {path: judge(path, machine) for path in paths}
    judged = [each for each in verdicts.values() if each.machine or each.error]
    if judged and all(each.error for each in judged):
        return judged[0].error, []
    return None, [
        (path, warning)
        for path, each in verdicts.items()
        for warning in ([each.error.detail] if each.error else each.warnings)
    ]


def lacks_only_cuda(error: LoadError, machine: Machine | None) -> bool:
    """Where another machine is asked about, this one need not have CUDA's driver or libraries."""
    is_cuda = error.reason == "missing_dependency" and "CUDA" in error.detail.partition(";")[0]
    return is_cuda and (machine or find_machine()).is_stand_in
