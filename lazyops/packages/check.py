"""The verdict on an installed package, from importing it in a child process."""

from __future__ import annotations

import os
import pkgutil
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from lazyops.binary.elf import identity_at
from lazyops.errors import LoadError, nearest
from lazyops.machine.environment import (
    Distribution,
    Environment,
    normalised,
)
from lazyops.machine.gpu import Machine
from lazyops.packages import hazards
from lazyops.packages.builds import is_for_any_platform, unimportable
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
from lazyops.packages.package import Package

_MOST_USERS_TRIED = 2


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
        return replace(check_distribution(distribution, environment, seconds), name=name)
    verdict = Verdict(name, error=LoadError(name, "not_found", f"no module named {name!r}"))
    if is_module:
        verdict = check_package(
            name, Package([name], environment.providers_of(name), environment), seconds
        )
    if verdict.error and verdict.error.detail.startswith("no module named"):
        verdict.error.hint = _nearest(name, environment)
    return verdict


def is_installed(name: str, environment: Environment) -> bool:
    return normalised(name) in environment.distributions or bool(environment.providers_of(name))


def _nearest(name: str, environment: Environment) -> str:
    known = [
        each for one in environment.distributions.values() for each in (*one.modules, one.name)
    ]
    if parent := name.rpartition(".")[0]:
        folders = Package([parent], [], environment).folders
        known += (each.name for each in pkgutil.iter_modules(folders, f"{parent}."))
    if alike := nearest(name, known):
        return f"did you mean {' or '.join(alike)}?"
    return f"install it for {environment.executable}, or choose another Python with --python"


def check_distribution(
    owner: Distribution, environment: Environment, seconds: float | None
) -> Verdict:
    package = Package(owner.main_modules(), [owner], environment)
    verdict = check_package(owner.name, package, seconds)
    if verdict.error and verdict.error.reason == "import_error":
        # It may be a part of another package, which its users import instead, or first.
        for user in environment.users_of(owner)[:_MOST_USERS_TRIED]:
            again = check_package(owner.name, package, seconds, first=user.main_modules())
            if not again.error:
                return again
    return verdict


def check_package(
    name: str,
    package: Package,
    seconds: float | None,
    replay: Sequence[str] = (),
    first: Sequence[str] = (),
) -> Verdict:
    """The child loads the libraries in `replay`, and imports the modules in `first`, before it."""
    environment, version = package.environment, package.owners[0].version if package.owners else ""
    verdict = Verdict(name, version, warnings=list(package.rivals()), libraries=package.files)
    if cause := package.foreign_build():
        verdict.error = about(name, with_reinstall(cause, environment), environment)
    elif package.modules:
        try:
            seen = observe(
                [*first, *package.modules], environment, seconds or DEFAULT_TIMEOUT_SECONDS, replay
            )
        except Exception as error:
            message = f"a child process could not be run for it: {type(error).__name__}: {error}"
            verdict.error = LoadError(name, "trial_failed", message, "check the Python and TMPDIR")
        else:
            verdict.error = _cause(name, seen, package, verdict.warnings)
            loaded, done = seen.trace.libraries, seen.last("done")
            verdict.loaded = [os.path.abspath(path) for path in loaded if package.owns(path)]
            verdict.files = [*loaded, *done.get("files", ())]
            verdict.warnings += hazards.two_openmp_runtimes(loaded)
            verdict.warnings += hazards.executable_stacks(loaded)
            if done.get("libgomp"):
                verdict.warnings.append(f"on import, {hazards.fork_after_libgomp(done['libgomp'])}")
    if not verdict.error:
        verdict.warnings += package.untried_faults()
    return verdict


def _cause(name: str, seen: Observation, package: Package, warnings: list[str]) -> LoadError | None:
    """Why it fails, if it does. Failures of other packages' files are added to `warnings`."""
    environment = package.environment
    if not (done := seen.last("done")):
        return explain_death(name, seen, environment)

    def blame(failure: Failure, ending: str = "") -> LoadError:
        return about(name, failure.explain(environment), environment, ending)

    # A file that is not there was only looked for, unless it was installed.
    failures = failures_in(seen, environment)
    tried = [
        each for each in failures if os.path.lexists(each.path) or package.has_record_of(each.path)
    ]
    own = [each for each in tried if package.owns(each.path)]
    if raised := seen.last("import failed"):
        chain = raised["chain"]
        quoted = [each for each in failures if each.is_quoted_in(chain)]
        if culprits := [each for each in quoted if each in tried] or own or quoted:
            is_told = culprits[0] in quoted
            return blame(culprits[0], "" if is_told else f"; the import raised {said(chain)[:300]}")
        error = explain_exception(raised["module"], chain, environment)
        if error.reason != "import_error":
            return error
    else:
        error = None
    ending = f"; {error.detail}" if error else "; the import goes on without it"
    if own:
        return blame(own[0], ending)
    stems = {os.path.basename(path).partition(".")[0] for path in package.files}
    for module in () if is_for_any_platform(package.tags) else done["absent"]:
        cause = module.rpartition(".")[2] in stems and unimportable(module, environment)
        if cause and package.owns(cause.library):
            return about(name, with_reinstall(cause, environment), environment, ending)
    warnings += (blame(each).detail for each in tried if environment.owner_of(each.path))
    return error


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
    verdict = check_package(name, Package([name], owners, environment), seconds, replay)
    if verdict.error:
        raise verdict.error
    # A folder changes when a file is added, which an import may then find.
    paths = [name, *verdict.files, *(owner.root for owner in owners)]
    return {path: (identity := identity_at(path)) and list(identity) for path in paths}
