"""Checks to make before dlopen, which crashes or hangs on some files instead of refusing them."""

from __future__ import annotations

from lazyops.binary.cpu import missing_features
from lazyops.binary.dynamic import Dynamic
from lazyops.binary.elf import ElfFile, Identity
from lazyops.binary.manifest import read_entries
from lazyops.binary.text import excerpt
from lazyops.errors import LoadError


def check_library(path: str) -> Identity:
    """Raise LoadError if loading is sure to go wrong. Returns the identity of the file checked."""
    with ElfFile(path) as elf:
        Dynamic(elf)
        _check_cpu(elf)
    return elf.identity


def _check_cpu(elf: ElfFile) -> None:
    wanted = {feature for entry in read_entries(elf) for feature in entry.cpu_features}
    if missing := missing_features(wanted):
        raise LoadError(
            elf.path,
            "cpu_features",
            f"it is built for a CPU with {excerpt(', '.join(missing))}, which this one lacks",
            "rebuild it without -march=native, or register a plainer build among its fallbacks",
        )
