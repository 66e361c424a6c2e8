"""Picks, from all that went wrong during an import, the one thing that is its cause."""

from __future__ import annotations

import os
import re
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

from lazyops._native import dl
from lazyops.binary.checks import check_library
from lazyops.binary.dependencies import THIS_PROCESS, Process
from lazyops.binary.diagnosis import address_limit
from lazyops.errors import LoadError
from lazyops.machine.environment import Environment, normalised
from lazyops.packages.agent import describe_exception, with_causes
from lazyops.packages.builds import built_for_numpy_1, unimportable
from lazyops.packages.cures import explain_load, unmet_requirements, with_reinstall
from lazyops.packages.observe import Observation, OtherProcess, environment_of

Chain = Sequence[dict[str, Any]]

_NO_MEMORY = re.compile(r"memory|alloc|thread|failed to map", re.IGNORECASE)


@dataclass
class Failure:
    """A file that was tried and did not load. With `is_mapped`, its module's own start failed."""

    path: str
    message: str
    process: Process
    is_mapped: bool = False
    chain: Chain = field(default_factory=list)

    def explain(self, environment: Environment) -> LoadError:
        if not self.is_mapped:
            return explain_load(self.path, self.message, self.process, environment)
        if "numpy" in str(self.chain).lower():
            error = built_for_numpy_1(self.path, environment, self.message)
            if error:
                return error
        message = f"it loads, but starting its module raised {said(self.chain)}"
        return LoadError(
            self.path, "import_error", message, "use a build for the packages that are installed"
        )

    def is_quoted_in(self, chain: Chain) -> bool:
        words = self.message or os.path.basename(self.path)
        return any(words in each["message"] for each in chain)


def said(chain: Chain) -> str:
    return f"{chain[0]['type']}: {' '.join(chain[0]['message'].split())}".rstrip(": ")


def failures_in(seen: Observation, environment: Environment) -> list[Failure]:
    """Innermost first. The loader's own words are had only where Python made the call."""
    raised = {report["path"]: report["chain"] for report in seen.all("load failed")}
    folders = {report["path"]: report["folder"] for report in seen.all("load failed")}
    failures = {}
    for load in seen.trace.failures:
        chain = raised.pop(load.path, None) or raised.pop(os.path.basename(load.path), [])
        process = OtherProcess(environment, load.beside)
        path = (
            os.path.join(folders.get(load.path, ""), load.path) if "/" in load.path else load.path
        )
        failures[path] = Failure(
            path, chain[0]["message"] if chain else load.message, process, chain=chain
        )
    imported = set(seen.last("done").get("files", ()))
    for path, chain in raised.items():
        is_mapped = path in seen.trace.libraries
        # One that only passes on another's failure, or misses a Python package, is not at fault.
        is_echo = (
            any(each.is_quoted_in(chain) for each in failures.values()) or "module" in chain[-1]
        )
        if is_mapped and path not in imported and not is_echo and chain[0]["type"] != "OSError":
            failures[path] = Failure(path, chain[0]["message"], THIS_PROCESS, True, chain)
    return list(failures.values())


def failures_behind(error: BaseException) -> Iterator[Failure]:
    """In this process: the failed load that an exception records, if any."""
    paths = [error.path] if isinstance(error, ImportError) else []
    for frame, _ in traceback.walk_tb(error.__traceback__) if isinstance(error, OSError) else ():
        if frame.f_globals.get("__name__") == "ctypes" and frame.f_code.co_name == "__init__":
            paths.append(frame.f_locals.get("name"))
    for path in map(os.fsdecode, filter(None, paths)):
        if ".so" in path and not dl.is_loaded(path):
            yield Failure(path, str(error), THIS_PROCESS, chain=describe_exception(error))


def explain_raised(name: str, error: Exception) -> LoadError:
    """For an import that has just failed in this process."""
    environment = environment_of()
    for failure in (found for each in with_causes(error)[::-1] for found in failures_behind(each)):
        cause = failure.explain(environment)
        message = f"it imports {cause.library}, which cannot be loaded: {cause.detail}"
        return LoadError(name, cause.reason, message, cause.hint)
    return explain_exception(name, describe_exception(error), environment)


def explain_here(path: str, error: Exception) -> LoadError | None:
    """For a load that has just failed in this process. None if the file is not at fault."""
    if "/" in path and dl.is_loaded(path):
        is_numpy = "numpy" in str(error)
        return built_for_numpy_1(path, environment_of(), str(error)) if is_numpy else None
    if isinstance(error.__cause__, LoadError):
        return with_reinstall(error.__cause__, environment_of())
    return explain_load(path, str(error), THIS_PROCESS, environment_of())


def explain_absence(module: str) -> LoadError | None:
    cause = unimportable(module, environment := environment_of())
    return cause and with_reinstall(cause, environment)


def about(name: str, cause: LoadError, environment: Environment, ending: str = "") -> LoadError:
    """A file's error as the package's: "acme/_C.so, of acme 1.0: it is ..."."""
    message = f"{titled(cause.library, environment)}: {cause.detail}{ending}"
    return LoadError(name, cause.reason, message, cause.hint)


def titled(path: str, environment: Environment) -> str:
    owner = environment.owner_of(path)
    return f"{os.path.relpath(path, owner.root)}, of {owner}" if owner else path


def explain_exception(name: str, chain: Chain, environment: Environment) -> LoadError:
    """For an import that failed although no file did."""
    for entry in reversed(chain):
        module = entry.get("module") or entry.get("submodule")
        if cause := module and unimportable(module, environment):
            return about(name, with_reinstall(cause, environment), environment)
    unmet = [
        (owner, *pair)
        for owner in environment.providers_of(name)
        for pair in unmet_requirements(owner, environment)
    ]
    if module := chain[0].get("module"):
        if f"{name}.".startswith(f"{module}."):
            hint = "install its package, or add its folder to PYTHONPATH"
            return LoadError(name, "not_found", f"no module named {module!r}", hint)
        error = LoadError(
            name,
            "missing_dependency",
            f"it imports {module}, which was not found",
            f"install the package that has {module}",
        )
        # The name of a module need not be that of a package, so only a requirement gives a command.
        unmet.sort(key=lambda each: normalised(module) not in normalised(each[1].name))
    else:
        hint = f"{environment.executable} -c 'import {name}' shows the traceback"
        error = LoadError(name, "import_error", f"importing it raised {said(chain)}", hint)
        if _NO_MEMORY.search(str(chain)) and (limit := address_limit()):
            return LoadError(name, "address_limit", f"{error.detail}; {limit}", "raise that limit")
    for owner, wanted, there in unmet[:1]:
        error.detail += f"; {owner} requires {wanted}, but {there or 'none'} is installed"
        error.hint = environment.install_command(there or owner, str(wanted)) or error.hint
    return error


def explain_crash(error: LoadError, output: str, loaded: Sequence[str]) -> LoadError:
    """The frameworks, which are found by name, know their own last words."""
    explained: LoadError = import_module("lazyops.frameworks").explain_crash(error, output, loaded)
    return explained


def explain_death(name: str, seen: Observation, environment: Environment) -> LoadError:
    """For a child that crashed, exited or hung before its imports had ended."""
    outcome, trace = seen.outcome, seen.trace
    words = outcome.last_words and f"; its last words: {outcome.last_words}"
    if not seen.all("importing"):
        hint = f"check that {environment.executable} starts"
        return LoadError(
            name, "trial_failed", f"Python did not get as far as importing it{words}", hint
        )
    reason, ending, hint = outcome.ending(seen.seconds)
    last = trace.loads[-1] if trace.loads else None
    if last and last in trace.failures and "/" in last.path:
        try:
            check_library(last.path, process=OtherProcess(environment, last.beside))
        except LoadError as error:
            return about(
                name, with_reinstall(error, environment), environment, f", so the import {ending}"
            )
    if limit := address_limit():
        words += f"; {limit}"
        if _NO_MEMORY.search(outcome.output):
            reason, hint = "address_limit", "raise that limit"
    if load := trace.unfinished:
        cause = LoadError(load.started, reason, f"its initialisation {ending}{words}", hint)
        return about(name, explain_crash(cause, outcome.output, load.beside), environment)
    loaded = [load.path for load in trace.loads if load.has_succeeded]
    loaded = [path for path in loaded if "/lib-dynload/" not in path]  # Those are Python's own.
    after = f" (the last library that it loaded was {loaded[-1]})" if loaded else ""
    return LoadError(name, reason, f"importing it {ending}{after}{words}", hint)
