"""Finds CUDA's libraries where pip and conda put them, which the system loader does not search.

NVIDIA's cuda-pathfinder does not fit: it cannot be told which major is wanted, and it loads what
it finds, so that the file could not be checked first.
"""

from __future__ import annotations

import glob
import os
import re
import sys
from collections.abc import Iterator
from typing import NamedTuple

from lazyops.binary.dependencies import Dependencies, Unmet
from lazyops.binary.elf.fatbin import cuda_in_names, read_gpu_code
from lazyops.binary.elf.linked import read_linked
from lazyops.errors import LoadError, excerpt

# Never the driver's own libraries: what a toolkit has under those names are stubs.
_NAMES = re.compile(
    r"lib(cu(dart|blas|dnn|dss|fft|file|pti|rand|solver|sparse|tensor)|nccl|npp"
    r"|nv(blas|fatbin|JitLink|jpeg|rtc|shmem|ToolsExt|tx|vm))[\w-]*\.so[.0-9]*"
)


class Copy(NamedTuple):
    """`needs` leads from the dependency that this file meets up to the library asked for."""

    path: str
    needs: tuple[Unmet, ...]

    def blame(self, error: LoadError) -> LoadError:
        for unmet in self.needs:
            error = unmet.blame(error)
        return error


def copies_to_load(path: str) -> list[Copy]:
    """What to load before this library, each after those that it needs. Raises LoadError."""
    dependencies = Dependencies(read_linked(path))
    if not any(_NAMES.fullmatch(unmet.name) for unmet in dependencies.unmet):
        return []
    try:
        cuda = read_gpu_code(path).cuda
    except LoadError:
        cuda = None
    cuda = cuda or cuda_in_names(name for each in dependencies.libraries for name in each.needed)
    return list(_copies_for(dependencies, cuda, set()))


def _copies_for(dependencies: Dependencies, cuda: int, seen: set[str]) -> Iterator[Copy]:
    for unmet in dependencies.unmet:
        if unmet.name not in seen and (path := installed_copy(unmet, cuda)):
            seen.add(unmet.name)
            try:
                for copy in _copies_for(Dependencies(read_linked(path)), cuda, seen):
                    yield Copy(copy.path, (*copy.needs, unmet))
            except LoadError as error:
                raise unmet.blame(error) from None
            yield Copy(path, (unmet,))


def installed_copy(unmet: Unmet, cuda: int | None) -> str | None:
    """The first sound file for a dependency. Raises LoadError if there are only unsound ones."""
    if unmet.broken is not None or not _NAMES.fullmatch(unmet.name):
        return None
    errors = []
    for path in _candidates(unmet.name, cuda):
        try:
            soname = read_linked(path).soname
        except LoadError as error:
            errors.append(error)
            continue
        # Only under this soname does the loader take it for the dependency.
        if soname == unmet.name:
            return path
        detail = f"it has the soname {excerpt(soname)}" if soname else "it has no soname"
        hint = "install the version that is needed: a link or a renamed file will not do"
        errors.append(LoadError(path, "missing_dependency", detail, hint))
    if errors:
        raise unmet.blame(errors[0])
    return None


def _candidates(name: str, cuda: int | None) -> list[str]:
    prefixes = filter(None, [sys.prefix, sys.base_prefix, os.environ.get("CONDA_PREFIX")])
    places = [
        *((root, ("nvidia/*/lib", "cusparselt/lib", "cutensor/lib")) for root in sys.path),
        *((root, ("lib", "targets/*/lib")) for root in prefixes),
    ]
    paths = [
        os.path.abspath(os.path.join(root, found))
        for root, folders in places
        if isinstance(root, str)
        for folder in folders
        for found in sorted(glob.glob(f"{folder}/{name}", root_dir=root or "."))
    ]

    # Some sonames, such as libcusparse.so.12, are the same in two majors of CUDA. From CUDA 13 on
    # wheels share a folder that is named after it.
    def rank(path: str) -> int:
        major = re.search(r"/nvidia/cu([0-9]+)/lib/[^/]+$", path)
        return 1 if not (major and cuda) else 0 if int(major[1]) == cuda else 2

    return sorted(paths, key=rank)
