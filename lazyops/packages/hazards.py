"""What loads here and now, but is likely to fail later or elsewhere."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from lazyops.binary.checks import EXECUTABLE_STACK_HINT, wants_executable_stack
from lazyops.errors import LoadError

_OPENMP = re.compile(r"lib(gomp|iomp5|omp)(-[0-9a-f]+)*\.so.*")


def is_openmp(path: str) -> bool:
    return bool(_OPENMP.fullmatch(os.path.basename(path)))


def two_openmp_runtimes(paths: Iterable[str]) -> Iterator[str]:
    runtimes = {os.path.realpath(path): os.path.normpath(path) for path in paths if is_openmp(path)}
    if len(runtimes) > 1:
        yield (
            f"{len(runtimes)} OpenMP runtimes are in one process: {', '.join(runtimes.values())}. "
            "Each starts a thread for every core, and a limit set on one does not reach the others"
        )


def fork_after_libgomp(path: str) -> str:
    return (
        f"{path} has started OpenMP threads, and a forked child that uses OpenMP would wait for "
        "them for ever: start workers by spawn or forkserver, or set OMP_NUM_THREADS=1"
    )


def executable_stacks(paths: Iterable[str], itself: str = "") -> Iterator[str]:
    for path in paths:
        with suppress(LoadError):
            if wants_executable_stack(path):
                who = "it" if path == itself else path
                refusal = "which glibc 2.41 and SELinux refuse"
                yield f"{who} asks for an executable stack, {refusal}: {EXECUTABLE_STACK_HINT}"
