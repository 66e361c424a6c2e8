"""Checks to make before dlopen, which crashes or hangs on some files instead of refusing them.

They refuse only on proof. What the loader refuses cleanly, such as a missing dependency, is left
to it, and explained afterwards by `diagnosis`.
"""

from __future__ import annotations

from lazyops.binary.dependencies import THIS_PROCESS, Dependencies, Process
from lazyops.binary.elf import HOST_MACHINE, PF_X, PT_GNU_STACK, X86_64, ElfFile, Identity
from lazyops.binary.elf.linked import Linked
from lazyops.binary.manifest import Entry, read_entries
from lazyops.errors import LoadError, excerpt

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

# The last release known to end the process when a library has lost its symbol versions.
_LAST_GLIBC_TO_INSIST_ON_VERSIONS = (2, 40)

# What the checks find that would kill the process, whoever opened the file.
FATAL_REASONS = ("truncated", "damaged", "symbol_version", "cpu_features")
EXECUTABLE_STACK_HINT = "link it with -Wl,-z,noexecstack, or run `patchelf --clear-execstack` on it"


def check_library(
    path: str, entries: Iterable[Entry] | None = None, process: Process = THIS_PROCESS
) -> Identity:
    """Raise LoadError if loading is sure to go wrong. Returns the identity of the file checked.

    `entries` is its manifest, if the caller has read that already.
    """
    with ElfFile(path) as elf:
        root = Linked(elf)
        _check_cpu(path, read_entries(elf).values() if entries is None else entries)
    dependencies = Dependencies(root, process)
    for unmet in dependencies.unmet:
        if unmet.broken is not None and unmet.is_sure:
            raise unmet.blame(unmet.broken)
    if not dependencies.unmet:
        for linked in dependencies.libraries:
            if linked.is_sure:
                _check_version_providers(linked, dependencies)
    return elf.identity


def wants_executable_stack(path: str) -> bool:
    """Whether loading would make the stack executable, which glibc 2.41 and SELinux refuse."""
    with ElfFile(path) as elf:
        stack = elf.segment(PT_GNU_STACK)
    return HOST_MACHINE == X86_64 if stack is None else bool(stack[1] & PF_X)


def has_gpu_code(path: str) -> bool:
    """Cheap enough to ask before every load. False for what is not a readable shared library."""
    try:
        with ElfFile(path) as elf:
            return elf.gpu_table() is not None
    except LoadError:
        return False


def _check_cpu(path: str, entries: Iterable[Entry]) -> None:
    wanted = {feature for entry in entries for feature in entry.cpu_features}
    if not wanted:
        return
    from lazyops.machine.cpu import CPU_HINT, missing_features

    if missing := missing_features(wanted):
        message = f"it is built for a CPU with {excerpt(', '.join(missing))}, which this one lacks"
        raise LoadError(path, "cpu_features", message, CPU_HINT)


def _check_version_providers(linked: Linked, dependencies: Dependencies) -> None:
    """The two faults in symbol versions on which the loader fails an assertion and exits."""
    for name, version in dict(linked.needed_versions).items():
        if not dependencies.is_known(name):
            raise LoadError(
                dependencies.root.path,
                "damaged",
                f"{linked.needs(f'version {version} of {name}')}, but is not linked against it",
                "a tool such as patchelf removed or renamed that dependency: link it again",
            )
        provider = dependencies.unversioned_provider(name)
        if provider is not None and _binds_to(linked, provider):
            raise LoadError(
                dependencies.root.path,
                "symbol_version",
                f"{linked.needs(f'version {version} of {name}')}, but the copy in use, "
                f"{excerpt(provider.path)}, has no symbol versions",
                f"use the build of {excerpt(name)} that it was linked against, or link it again",
            )


def _binds_to(linked: Linked, provider: Linked) -> bool:
    from lazyops.binary.elf.symbols import read_symbols
    from lazyops.binary.search import glibc_version

    if not provider.is_sure or not () < glibc_version() <= _LAST_GLIBC_TO_INSIST_ON_VERSIONS:
        return False
    return not read_symbols(linked.path).undefined.isdisjoint(read_symbols(provider.path).defined)
