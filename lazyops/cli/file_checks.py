"""The verdicts on libraries that are named by their paths, each from a trial load."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import suppress

import lazyops
from lazyops.binary.dependencies import Dependencies
from lazyops.binary.elf.linked import read_linked
from lazyops.errors import LoadError
from lazyops.kinds import MODULE
from lazyops.kinds.build import Build
from lazyops.machine.environment import Environment
from lazyops.machine.gpu import Machine
from lazyops.packages import hazards
from lazyops.packages.builds import misfit
from lazyops.packages.check import Verdict, check_package
from lazyops.packages.cures import improve, with_reinstall
from lazyops.packages.gpus import gpu_findings, lacks_only_cuda
from lazyops.packages.observe import OtherProcess
from lazyops.packages.package import Package
from lazyops.registry.trial import try_in_child


def dependencies_of(build: Build, environment: Environment) -> Dependencies:
    """As its kind would load it: with its framework's libraries in view."""
    process = OtherProcess(environment, environment.libraries, build.kind.framework_folders())
    return Dependencies(read_linked(build.path), process)


class FileChecks:
    """Each library is tried alone, and then after the earlier ones with which it could clash."""

    def __init__(
        self, environment: Environment, timeout: float | None, machine: Machine | None
    ) -> None:
        self._machine = machine
        self._environment = environment
        self._timeout = timeout
        # For each check: set at its end, and the namespaces that it claimed, by path.
        self._earlier: list[tuple[threading.Event, dict[str, set[str]]]] = []

    def add(self, library: lazyops.Library) -> Callable[[], Verdict]:
        """The checks must be started in the order in which they were added."""
        earlier, ended, claimed = self._earlier[:], threading.Event(), dict[str, set[str]]()
        self._earlier.append((ended, claimed))

        def check() -> Verdict:
            verdict = Verdict(library.path)
            try:
                if library.kind == MODULE:
                    package = Package([library.path], [], self._environment)
                    return check_package(library.path, package, self._timeout)
                namespaces = self._try_alone(Build(library.path, library.kind), verdict)
                rivals = [
                    path
                    for event, claims in (earlier if namespaces else ())
                    if event.wait()
                    for path in claims
                    if claims[path] & namespaces
                ]
                if rivals:
                    try_in_child(library.path, library.kind, self._timeout, after=rivals)
                claimed[library.path] = namespaces
            except LoadError as error:
                if lacks_only_cuda(error, self._machine):
                    verdict.warnings.append(f"it is not tried, since here {error.detail}")
                else:
                    verdict.error = with_reinstall(error, self._environment)
            finally:
                ended.set()
            return verdict

        return check

    def _try_alone(self, build: Build, verdict: Verdict) -> set[str]:
        """Returns the namespaces that it shares with others of its kind."""
        if error := misfit(build.path, self._environment):
            raise error
        error, notes = gpu_findings([build.path], [], self._machine)
        verdict.warnings += (note for _, note in notes)
        if error:
            raise error
        linked = None
        with suppress(LoadError):
            linked = dependencies_of(build, self._environment)
            paths = [each.path for each in linked.libraries]
            verdict.warnings += hazards.executable_stacks(paths, itself=build.path)
            verdict.warnings += hazards.two_openmp_runtimes(paths)
        try:
            operators = try_in_child(build.path, build.kind_name, self._timeout)
        except LoadError as error:
            raise improve(error, linked, self._environment) if linked else error from None
        return {name.rpartition("::")[0] for name, _ in operators if build.kind.shares_namespaces}
