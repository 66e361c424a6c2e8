"""Adds to the diagnosis of a file what only the rest of the environment can tell."""

from __future__ import annotations

import os
import re
import shlex
import shutil
from collections.abc import Iterator
from contextlib import suppress

from packaging.requirements import InvalidRequirement, Requirement

from lazyops.binary.dependencies import Dependencies, Process, Unmet
from lazyops.binary.diagnosis import diagnose
from lazyops.binary.diagnosis.missing import versions_in
from lazyops.binary.diagnosis.unresolved import linked_paths, unresolved_symbols
from lazyops.binary.elf.linked import Linked, read_linked
from lazyops.errors import LoadError
from lazyops.machine.environment import Distribution, Environment, normalised
from lazyops.packages.builds import misfit

# A fresh copy of the distribution mends these.
_REINSTALL = (
    "truncated",
    "damaged",
    "empty",
    "not_elf",
    "not_found",
    "dangling_symlink",
    "wrong_platform",
    "python_mismatch",
)
# The system libraries that wheels most often count on, with their packages on Debian and Ubuntu.
_DEBIAN = {
    "libEGL.so.1": "libegl1", "libGL.so.1": "libgl1", "libGLU.so.1": "libglu1-mesa",
    "libICE.so.6": "libice6", "libSM.so.6": "libsm6", "libX11.so.6": "libx11-6",
    "libXext.so.6": "libxext6", "libXrender.so.1": "libxrender1", "libatomic.so.1": "libatomic1",
    "libgfortran.so.5": "libgfortran5", "libglib-2.0.so.0": "libglib2.0-0",
    "libgomp.so.1": "libgomp1", "libgthread-2.0.so.0": "libglib2.0-0",
    "libibverbs.so.1": "libibverbs1", "libnuma.so.1": "libnuma1", "libodbc.so.2": "libodbc2",
    "libopenblas.so.0": "libopenblas0", "libpq.so.5": "libpq5", "libsndfile.so.1": "libsndfile1",
    "libstdc++.so.6": "libstdc++6", "libxcb.so.1": "libxcb1", "libxkbcommon.so.0": "libxkbcommon0",
}  # fmt: skip
# The number in the name of each of these is the major version of CUDA.
_CUDA_MAJOR = re.compile(
    r"lib(?:cudart|cublas|cublasLt|nvrtc|nvJitLink|cupti|nvjpeg|npp\w+)\.so\.(\d+)"
)


def explain_load(path: str, message: str, process: Process, environment: Environment) -> LoadError:
    """The cause and the cure for a dlopen that failed with this message, which may be empty."""
    if "/" not in path:
        error = LoadError(
            path, "missing_dependency", "the system loader did not find it", "install it"
        )
        return _locate(error, path, environment)
    error = misfit(path, environment) or diagnose(path, message, process)
    with suppress(LoadError):
        error = improve(error, Dependencies(read_linked(path), process), environment, message)
    return with_reinstall(error, environment)


def with_reinstall(error: LoadError, environment: Environment) -> LoadError:
    is_its_own = error.reason in _REINSTALL and not error.hint.startswith("for ")
    owner = environment.owner_of(error.library) if is_its_own else None
    if command := owner and environment.reinstall_command(owner):
        error.hint = f"install the build of {owner} for this machine and Python: {command}"
    return error


def improve(
    error: LoadError, linked: Dependencies, environment: Environment, message: str = ""
) -> LoadError:
    """`message` is the system loader's, if that is known."""
    symbol, version = None, re.match(r"it needs version (\S+)", error.detail)
    if error.reason in ("undefined_symbol", "abi_mismatch"):
        unresolved = (
            each for user in linked.libraries for each in unresolved_symbols(linked, user)
        )
        reported = re.findall(r"undefined symbol: ([^,\s]+)", message)
        symbol = reported[0] if reported else next(unresolved, None)
    for name, used in _copies_in_use(linked) if symbol or version else ():
        for other in _other_copies(name, used, linked, environment):
            if (
                version[1] in versions_in(other)
                if version
                else symbol in linked.process.defined_in(other)
            ):
                return _shadowed(error, name, used, other, linked, environment)
    if error.reason == "missing_dependency":
        for unmet in _blamed(linked, error):
            error = _locate(error, unmet.name, environment)
    if error.reason in ("undefined_symbol", "symbol_version", "missing_dependency"):
        return _built_for_another(error, symbol, linked, environment) or error
    return error


def _blamed(linked: Dependencies, error: LoadError) -> list[Unmet]:
    return [each for each in linked.unmet if error.detail.startswith(each.user.needs(each.name))][
        :1
    ]


def _locate(error: LoadError, name: str, environment: Environment) -> LoadError:
    """Look for a missing library in the other distributions, and then for a way to get it."""
    stem = re.split(r"\.so|-[0-9a-f]{8}\.", name)[0]
    namesakes = [
        path
        for path in environment.files_named(stem)
        if re.match(rf"{re.escape(stem)}(-[0-9a-f]{{8}})?\.so", os.path.basename(path))
    ]
    exact = [path for path in namesakes if os.path.basename(path) == name]
    others = [path for path in namesakes if re.search(r"\.so\.\d", path) and os.path.exists(path)]
    detail, hint = error.detail, error.hint
    # The first on the path is the one in use.
    if exact and not os.path.exists(exact[0]) and (owner := environment.owner_of(exact[0])):
        detail += f"; {owner} installed it as {exact[0]}, which is gone"
        hint = environment.reinstall_command(owner) or f"install {owner} again"
    elif found := next(filter(os.path.exists, exact), None):
        folder = os.path.dirname(found)
        detail += f"; {_holder(found, environment)} has it in {folder}"
        hint = (
            "load that copy first, add its folder to the RUNPATH, or start Python with "
            f"LD_LIBRARY_PATH={shlex.quote(folder)}"
        )
    elif name in _DEBIAN and shutil.which("apt-get"):
        hint = f"apt-get install {_DEBIAN[name]}"
    elif name in _DEBIAN and shutil.which("dnf"):
        hint = f"dnf install '{name}()(64bit)'"
    elif others:
        other, holder = others[0], _holder(others[0], environment)
        detail += f"; {holder} has another version, {other}"
        hint = f"use a build for {os.path.basename(other)}, or install the version that has {name}"
        wanted, there = _CUDA_MAJOR.match(name), _CUDA_MAJOR.match(os.path.basename(other))
        if wanted and there and wanted[1] != there[1]:
            detail += f": it is built for CUDA {wanted[1]}, but CUDA {there[1]} is installed"
            hint = f"use a build for CUDA {there[1]}, or install CUDA {wanted[1]}'s libraries"
    return LoadError(error.library, error.reason, detail, hint)


def _holder(path: str, environment: Environment) -> str:
    return str(environment.owner_of(path) or "the environment's prefix")


def _copies_in_use(linked: Dependencies) -> Iterator[tuple[str, Linked]]:
    for name in dict.fromkeys(name for user in linked.libraries for name in user.needed):
        if provider := linked.provider(name):
            yield name, provider


def _other_copies(
    name: str, used: Linked, linked: Dependencies, environment: Environment
) -> list[str]:
    on_the_way = [
        path
        for user in linked.libraries
        if name in user.needed
        for path, _ in linked.existing_candidates(name, user)
    ]
    installed = [path for path in environment.files_named(name) if os.path.basename(path) == name]
    paths = map(os.path.normpath, on_the_way + installed)
    return [path for path in paths if os.path.realpath(path) != os.path.realpath(used.path)]


def _shadowed(
    error: LoadError,
    name: str,
    used: Linked,
    right: str,
    linked: Dependencies,
    environment: Environment,
) -> LoadError:
    folder, search = os.path.dirname(used.path), linked.search
    on_path = {
        os.path.realpath(each or "."): each
        for each in search.library_path.split(":")
        if search.library_path
    }
    if os.path.realpath(used.path) in map(os.path.realpath, search.preloads):
        why, hint = "LD_PRELOAD names it", "take it out of LD_PRELOAD"
    elif entry := on_path.get(os.path.realpath(folder)):
        why, hint = "its folder is in LD_LIBRARY_PATH", f"take {entry} out of LD_LIBRARY_PATH"
    else:
        why = "it was loaded earlier" if linked.loaded_path(name) else "it is found first"
        hint = f"start Python with LD_PRELOAD={shlex.quote(right)}"
    owner = environment.owner_of(right)
    detail = (
        f"{error.detail}; {right}{f' of {owner}' if owner else ''} has what it needs, but "
        f"{used.path} shadows that copy, because {why}"
    )
    return LoadError(error.library, error.reason, detail, hint)


def unmet_requirements(
    owner: Distribution, environment: Environment
) -> Iterator[tuple[Requirement, Distribution | None]]:
    """Each with what is installed in its place, if anything is."""
    python = {"python_version": environment.python, "python_full_version": environment.version}
    for text in owner.requirements:
        with suppress(InvalidRequirement, ValueError):
            wanted = Requirement(text)
            if not wanted.marker or wanted.marker.evaluate({**python, "extra": ""}):
                wanted.marker = None
                there = environment.distributions.get(normalised(wanted.name))
                if not there or not wanted.specifier.contains(there.version, prereleases=True):
                    yield wanted, there


def _built_for_another(
    error: LoadError, symbol: str | None, linked: Dependencies, environment: Environment
) -> LoadError | None:
    """The file links to another distribution's libraries, and expects another version of it."""
    owner = environment.owner_of(linked.root.path)
    unmet = (
        {there: wanted for wanted, there in unmet_requirements(owner, environment)} if owner else {}
    )
    needed = [path for name in linked.root.needed for path in environment.files_named(name)]
    absent = [each.name for each in linked.unmet if not environment.files_named(each.name)]
    for path in dict.fromkeys(linked_paths(linked) + needed):
        if not (base := environment.owner_of(path)) or base is owner:
            continue
        # A wheel that does not pin the version often has it in its own, as in 2.7+cu12torch2.5.
        named = owner and re.search(rf"\+.*{re.escape(base.name)}(\d+\.\d+)", owner.version)
        if base in unmet:
            built_for = str(unmet[base]).replace("==", " ", len(unmet[base].specifier) == 1)
            command = environment.install_command(base, str(unmet[base]))
        elif named and not f"{base.version}.".startswith(f"{named[1]}."):
            built_for = f"{base.name} {named[1]}"
            command = environment.install_command(base, f"{base.name}=={named[1]}.*")
        elif symbol and _has_kin_of(symbol, linked.process.defined_in(path)):
            built_for, command = f"another version of {base.name}", None
        elif any(_stem(name) == _stem(path) for name in absent):
            built_for, command = f"another build of {base.name}", None
        else:
            continue
        # Where a dependency was sought no longer matters.
        symptom = re.sub(r" \(searched .*?\)(?=;|$)", "", error.detail)
        detail = f"it is built for {built_for}, but {base} is installed; {symptom}"
        hint = f"use the {owner.name if owner else 'build'} that goes with {base}"
        return LoadError(
            error.library, error.reason, detail, f"{hint}, or {command}" if command else hint
        )
    return None


def _stem(path: str) -> str:
    """libacme_cuda.so and libacme_cpu.so are parts of one thing. libacme.so.1 is a version."""
    name = os.path.basename(path)
    return name.partition("_")[0] if "_" in name else name


def _has_kin_of(symbol: str, defined: frozenset[str]) -> bool:
    """Whether a library has other symbols of the same C++ namespace, or with the same C prefix."""
    if nested := re.match(r"_Z(?:T[VIS])?N?K?(\d+)(.*)", symbol):
        start = f"_ZN{nested[1]}{nested[2][: int(nested[1])]}"
    else:
        start = re.match(r"_*[a-zA-Z]?[a-z0-9]*_?", symbol)[0]  # type: ignore[index]
    return len(start) > 2 and start != symbol and any(each.startswith(start) for each in defined)
