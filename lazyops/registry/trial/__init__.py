"""Tries a library in a child process, where its constructors can do no harm to this one."""

from __future__ import annotations

import os
import signal
import sys
from contextlib import suppress

from lazyops._native import dl
from lazyops.binary.elf.symbols import read_symbols
from lazyops.errors import LoadError
from lazyops.kinds.base import Declared
from lazyops.machine.children import Outcome, Report, run_child
from lazyops.registry.trial import passes

DEFAULT_TIMEOUT_SECONDS = 5.0
# For starting Python, importing a framework and replaying, which are not the library's doing.
SETUP_TIMEOUT_SECONDS = 120.0

_CHILD = "import sys; sys.path[:] = sys.argv[1:]; from {}.child import main; main()"
_HINTS = {
    "init_hang": "if it is only slow, allow more with isolate=SECONDS or LAZYOPS_ISOLATE_TIMEOUT",
    "init_exit": "it ends the process when it misses something: check its settings and licence",
    "init_crash": "check that no other copy or version of it is loaded, or try it in a debugger",
    -signal.SIGILL: "it is probably built for a newer CPU: rebuild it, or give a plainer fallback",
}


def require_trial(path: str, kind: str, isolate: bool | float, suspicion: LoadError | None) -> None:
    """Raise LoadError unless it passes a trial, or has passed one that still holds."""
    loaded = _loaded_paths()
    try:
        if not passes.has_passed(path, kind, loaded):
            report = _try(path, kind, None if isolate is True else isolate, loaded)
            passes.remember(path, kind, loaded, report["files"])
    except LoadError as error:
        if suspicion and error.reason == "init_crash":
            raise suspicion from error
        raise


def try_in_child(
    path: str, kind: str | None = None, timeout: float | None = None
) -> dict[tuple[str, str], Declared]:
    """The operators that it has once loaded. Nothing is loaded here, and no earlier pass counts."""
    report = _try(path, kind, timeout, _loaded_paths())
    return {(name, engine): Declared(*rest) for name, engine, *rest in report["operators"]}


def _try(path: str, kind: str | None, timeout: float | None, loaded: list[str]) -> Report:
    replay = [other for other in loaded if os.path.realpath(other) != os.path.realpath(path)]
    try:
        timeout = timeout or _default_timeout()
        outcome = _run({"path": path, "kind": kind, "replay": replay}, timeout)
    except Exception as error:
        raise _trial_failed(path, f"{type(error).__name__}: {error}") from error
    match outcome.reports:
        case [*_, {"stage": "passed"} as report]:
            return report
        case [*_, {"stage": "refused", "error": [reason, message, hint]}]:
            raise LoadError(path, reason, message, hint)
        case [*_, {"stage": "loading"}]:
            reason, ending = outcome.ending(timeout)
            said = outcome.last_words and f"; its last words: {outcome.last_words}"
            hint = _HINTS.get(outcome.status or 0, _HINTS[reason])
            raise LoadError(
                path, reason, f"its initialisation {ending} in a trial load{said}", hint
            )
        case [*_, {"stage": "replaying", "path": other}]:
            # It works here, so it only misses something that this program did before.
            return _try(path, kind, timeout, [each for each in replay if each != other])
    raise _trial_failed(path, outcome.last_words or "the child process said nothing")


def _run(job: Report, timeout: float) -> Outcome:
    # The child is to load what it is told to, and not what these would add.
    unwanted = ("LAZYOPS_LIBRARIES", "LAZYOPS_EAGER", "LAZYOPS_ISOLATE")
    environment = {name: value for name, value in os.environ.items() if name not in unwanted}
    job |= {"shared": _global_providers(job["path"]), "lifetime": SETUP_TIMEOUT_SECONDS + timeout}
    # With -u, C's stdout holds nothing back that a crash would lose.
    command = [sys.executable, "-Puc", _CHILD.format(__name__), *map(str, sys.path)]
    limits = {None: SETUP_TIMEOUT_SECONDS, "loading": timeout}
    return run_child(command, job, environment, lambda report: limits.get(report.get("stage")))


def _default_timeout() -> float:
    text = os.environ.get("LAZYOPS_ISOLATE_TIMEOUT") or DEFAULT_TIMEOUT_SECONDS
    with suppress(ValueError):
        if float(text) > 0:
            return float(text)
    raise ValueError(f"LAZYOPS_ISOLATE_TIMEOUT is {text!r}, not a number of seconds")


def _loaded_paths() -> list[str]:
    """Whoever loaded them: any may be what the library needs, or what it collides with."""
    names = (name for name, _ in dl.loaded_libraries() if "/" in name)
    return [os.path.realpath(name) if name.startswith("/proc/") else name for name in names]


def _global_providers(path: str) -> list[str]:
    """The loaded libraries whose symbols it would find without linking to them."""
    with suppress(LoadError):
        return list({*filter(None, map(dl.global_provider, read_symbols(path).undefined))})
    return []


def _trial_failed(path: str, cause: str) -> LoadError:
    hint = "check that sys.executable can import lazyops, or load it without isolation"
    return LoadError(path, "trial_failed", f"its trial load could not be run: {cause}", hint)
