"""The verdict on an installed package, from importing it in a child process."""

from __future__ import annotations

import os
import pkgutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from lazyops.binary.elf import identity_at
from lazyops.binary.elf.linked import read_linked
from lazyops.errors import LoadError, nearest
from lazyops.machine.environment import (
    NATIVE_FILE,
    Distribution,
    Environment,
    files_under,
    normalised,
)
from lazyops.machine.gpu import Machine
from lazyops.packages import hazards
from lazyops.packages.builds import foreign_build
from lazyops.packages.causes import (
    Failure,
    about,
    explain_death,
    explain_exception,
    failures_in,
    said,
    titled,
)
from lazyops.packages.cures import with_reinstall
from lazyops.packages.gpus import gpu_findings, lacks_only_cuda
from lazyops.packages.observe import DEFAULT_TIMEOUT_SECONDS, Observation, environment_of, observe


@dataclass
class Verdict:
    name: str
    version: str = ""
    error: LoadError | None = None
    warnings: list[str] = field(default_factory=list)
    # Its own native files, those of them that were loaded, and all that importing it read.
    libraries: list[str] = field(default_factory=list)
    loaded: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)


def check_name(name: str, environment: Environment, seconds: float | None = None) -> Verdict:
    """`name` is a distribution's or a module's."""
    distribution = environment.distributions.get(normalised(name))
    is_module = all(map(str.isidentifier, name.split(".")))
    if distribution and not (is_module and name in distribution.modules):
        return check_modules(
            name, distribution.main_modules(), [distribution], environment, seconds
        )
    verdict = Verdict(name, error=LoadError(name, "not_found", f"nothing is installed as {name!r}"))
    if is_module:
        verdict = check_modules(name, [name], environment.providers_of(name), environment, seconds)
    if verdict.error and verdict.error.reason == "not_found" and name in verdict.error.detail:
        verdict.error.hint = _nearest(name, environment)
    return verdict


def is_installed(name: str, environment: Environment) -> bool:
    return normalised(name) in environment.distributions or bool(environment.providers_of(name))


def _nearest(name: str, environment: Environment) -> str:
    installed = environment.distributions.values()
    known = [each for one in installed for each in (*one.modules, one.name)]
    package = name.rpartition(".")[0]
    for folder in _folders_of([package] if package else [], environment):
        known += (each.name for each in pkgutil.iter_modules([folder], f"{package}."))
    if alike := nearest(name, known):
        return f"did you mean {' or '.join(alike)}?"
    return f"install it for {environment.executable}, or choose another Python with --python"


def _folders_of(modules: Sequence[str], environment: Environment) -> list[str]:
    return [
        os.path.join(root, *each.split("."), "") for each in modules for root in environment.path
    ]


def check_modules(
    name: str,
    modules: Sequence[str],
    owners: Sequence[Distribution],
    environment: Environment,
    seconds: float | None = None,
    replay: Sequence[str] = (),
) -> Verdict:
    """The files of `owners`, and those in the modules' folders, count as the package's own."""
    verdict = Verdict(name, owners[0].version if owners else "")
    if owners:
        files, tags = owners[0].native_files, owners[0].tags
    else:  # It was copied into place, with no record.
        folders = [
            each
            for each in _folders_of(modules, environment)
            if os.path.isfile(f"{each}__init__.py")
        ]
        files, tags = (
            [
                path
                for each in folders[:1]
                for path in files_under(each)
                if NATIVE_FILE.fullmatch(path)
            ],
            [],
        )
    if cause := foreign_build(files, tags, environment):
        verdict.error = about(name, with_reinstall(cause, environment), environment)
        return verdict
    verdict.libraries = list(files)
    if not modules:
        verdict.warnings += _spoilt_files(files, environment)
        return verdict
    try:
        seen = observe(modules, environment, seconds or DEFAULT_TIMEOUT_SECONDS, replay)
    except Exception as error:
        message = f"a child process could not be run for it: {type(error).__name__}: {error}"
        verdict.error = LoadError(name, "trial_failed", message, f"check {environment.executable}")
        return verdict
    _judge(verdict, seen, modules, owners, environment)
    if not verdict.error:
        verdict.warnings += _spoilt_files(files, environment)
    return verdict


def with_gpu(verdict: Verdict, environment: Environment, machine: Machine | None) -> Verdict:
    """Adds whether its kernels run. What a file lacks for this machine is the greater fault."""
    if verdict.error and not lacks_only_cuda(verdict.error, machine):
        return verdict
    if verdict.error:
        verdict.warnings.append(f"on this machine, {verdict.error.detail}")
    error, warnings = gpu_findings(verdict.libraries, verdict.loaded, machine)
    verdict.error = error and about(verdict.name, error, environment)
    verdict.warnings += (f"{titled(path, environment)}: {note}" for path, note in warnings)
    return verdict


def try_module(name: str, seconds: float | None, replay: Sequence[str]) -> dict[str, object]:
    """A trial load. Raises LoadError, or returns the identity of each file that it rested on."""
    environment = environment_of()
    owners = environment.providers_of(name)
    verdict = check_modules(name, [name], owners, environment, seconds, replay)
    if verdict.error:
        raise verdict.error
    # A folder changes when a file is added, which an import may then find.
    paths = [name, *verdict.files, *(owner.root for owner in owners)]
    return {path: (identity := identity_at(path)) and list(identity) for path in paths}


def _judge(
    verdict: Verdict,
    seen: Observation,
    modules: Sequence[str],
    owners: Sequence[Distribution],
    environment: Environment,
) -> None:
    name, done = verdict.name, seen.last("done")
    origins = [done["files"][each] for each in modules if each in done.get("files", ())]
    folders = _folders_of(modules, environment)
    folders += (path.removesuffix("__init__.py") for path in origins)
    recorded = {path for owner in owners for path in owner.native_files}

    def is_own(path: str) -> bool:
        return "/" in path and (
            os.path.abspath(path) in recorded or os.path.abspath(path).startswith(tuple(folders))
        )

    # A file that is not there was only looked for, unless it was installed.
    failures = failures_in(seen, environment)
    tried = [each for each in failures if os.path.lexists(each.path) or each.path in recorded]
    own = [each for each in tried if is_own(each.path)]
    raised = seen.last("import failed")
    if not done:
        verdict.error = explain_death(name, seen, environment)
    elif raised:
        chain = raised["chain"]
        quoted = [each for each in failures if each.is_quoted_in(chain)]
        if culprits := [each for each in quoted if each in tried] or own or quoted:
            ending = "" if culprits[0] in quoted else f"; the import raised {said(chain)[:300]}"
            verdict.error = _blame(name, culprits[0], environment, ending)
        else:
            verdict.error = explain_exception(raised["module"], chain, environment)
        verdict.error.library = name
    elif own:
        verdict.error = _blame(name, own[0], environment, "; the import goes on without it")
    else:
        others = (each for each in tried if environment.owner_of(each.path))
        verdict.warnings += (_blame(name, each, environment, "").detail for each in others)
    loaded = seen.trace.libraries
    verdict.loaded = [os.path.abspath(path) for path in loaded if is_own(path)]
    verdict.files = [*loaded, *done.get("files", {}).values()]
    verdict.warnings += (*hazards.two_openmp_runtimes(loaded), *hazards.executable_stacks(loaded))
    if done.get("libgomp"):
        verdict.warnings.append(f"on import, {hazards.fork_after_libgomp(done['libgomp'])}")
    verdict.warnings += _shadowed_copies(owners, origins, environment)
    for other in owners[1:]:
        if shared := set(other.native_files).intersection(owners[0].native_files):
            verdict.warnings.append(f"{owners[0]} and {other} both install {min(shared)}: keep one")


def _spoilt_files(files: Sequence[str], environment: Environment) -> Iterator[str]:
    """The import did not try these, but a later call may."""
    for path in files:
        try:
            read_linked(path)
        except LoadError as error:
            if error.reason in ("truncated", "damaged"):
                yield about("", error, environment, "; the import does not try it").detail


def _blame(name: str, failure: Failure, environment: Environment, ending: str) -> LoadError:
    return about(name, failure.explain(environment), environment, ending)


def _shadowed_copies(
    owners: Sequence[Distribution], origins: Sequence[str], environment: Environment
) -> list[str]:
    """Python has imported something other than the package that is installed."""
    if not owners or owners[0].is_editable:
        return []
    first = owners[0]
    variable = [
        os.path.abspath(each) for each in os.environ.get("PYTHONPATH", "").split(":") if each
    ]
    return [
        f"{origin} shadows {first} in {first.root}"
        + (", because of PYTHONPATH" if origin.startswith(tuple(variable)) else "")
        for origin in origins
        if not origin.startswith(first.root + "/")
    ]
