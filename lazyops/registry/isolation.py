"""Tries a library in a child process, where its constructors can do no harm to this one."""

from __future__ import annotations

import json
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

from lazyops._native import dl
from lazyops.binary.elf.symbols import read_symbols
from lazyops.errors import LoadError
from lazyops.kinds.framework import Declared
from lazyops.registry import passes

DEFAULT_TIMEOUT_SECONDS = 5.0
# For starting Python, importing a framework and replaying, which are not the library's doing.
SETUP_TIMEOUT_SECONDS = 120.0

_LAST_WORDS_BYTES = 1000
_POLL_SECONDS = 0.05
_CHILD = (
    "import sys; sys.path[:] = sys.argv[2:]; "
    "from lazyops.registry.trial import main; main(int(sys.argv[1]))"
)


class _Outcome(NamedTuple):
    """The child's last report (see trial.py), its status unless it timed out, and its output."""

    report: dict[str, Any]
    status: int | None
    last_words: str


def require_trial(path: str, kind: str, isolate: bool | float) -> None:
    """Raise LoadError unless the file passes a trial, or has passed one that still holds."""
    loaded = _loaded_paths()
    if not passes.has_passed(path, kind, loaded):
        timeout = None if isolate is True else isolate
        passes.remember(path, kind, loaded, _try(path, kind, timeout, loaded)["files"])


def try_in_child(
    path: str, kind: str | None = None, timeout: float | None = None, after: Iterable[str] = ()
) -> dict[tuple[str, str], Declared]:
    """The operators that a library has once it is loaded, after the files in `after`.

    Raises LoadError. Nothing is loaded here, and no earlier pass counts.
    """
    report = _try(path, kind, timeout, [*_loaded_paths(), *after])
    return {(name, engine): Declared(*rest) for name, engine, *rest in report["operators"]}


def _try(path: str, kind: str | None, timeout: float | None, loaded: list[str]) -> dict[str, Any]:
    timeout = timeout or _default_timeout(path)
    replay = [other for other in loaded if os.path.realpath(other) != os.path.realpath(path)]
    job = {"path": path, "kind": kind, "replay": replay, "shared": _global_providers(path)}
    while True:
        try:
            outcome = _run_child(job, timeout)
        except OSError as error:
            raise _trial_failed(path, str(error)) from error
        match outcome.report:
            case {"stage": "passed"}:
                return outcome.report
            case {"stage": "refused", "error": [reason, message, hint]}:
                raise LoadError(path, reason, message, hint)
            case {"stage": "loading"}:
                raise _constructor_failed(path, outcome, timeout)
            case {"stage": "replaying", "path": other}:
                # It works here, so it only misses something that this program did before.
                replay.remove(other)
            case _:
                raise _trial_failed(path, outcome.last_words or "the child process said nothing")


def _default_timeout(path: str) -> float:
    text = os.environ.get("LAZYOPS_ISOLATE_TIMEOUT") or DEFAULT_TIMEOUT_SECONDS
    with suppress(ValueError):
        if float(text) > 0:
            return float(text)
    raise _trial_failed(path, f"LAZYOPS_ISOLATE_TIMEOUT is {text!r}, not a number of seconds")


def _loaded_paths() -> list[str]:
    """Whoever loaded them: any may be what the library needs, or what it collides with."""
    names = (name for name, _ in dl.loaded_libraries() if "/" in name)
    return [os.path.realpath(name) if name.startswith("/proc/") else name for name in names]


def _global_providers(path: str) -> list[str]:
    """The loaded libraries whose symbols it would find without linking to them."""
    try:
        return list({*filter(None, map(dl.global_provider, read_symbols(path).undefined))})
    except LoadError:
        return []


def _run_child(job: dict[str, Any], timeout: float) -> _Outcome:
    # The child is to load what it is told to, and not what these would add.
    unwanted = ("LAZYOPS_LIBRARIES", "LAZYOPS_EAGER", "LAZYOPS_ISOLATE")
    environment = {name: value for name, value in os.environ.items() if name not in unwanted}
    with ExitStack() as stack:
        job_file = stack.enter_context(open(os.memfd_create("lazyops-trial"), "w+"))
        json.dump({**job, "lifetime": SETUP_TIMEOUT_SECONDS + timeout}, job_file)
        job_file.seek(0)
        reports, reports_end = os.pipe()
        stack.callback(os.close, reports)
        try:
            child = subprocess.Popen(
                # With -u, C's stdout holds nothing back that a crash would lose.
                [sys.executable or "", "-Puc", _CHILD, str(reports_end), *map(str, sys.path)],
                stdin=job_file,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[reports_end],
                env=environment,
                start_new_session=True,
            )
        finally:
            os.close(reports_end)
        stack.enter_context(child)
        stack.callback(_kill_group, child.pid)
        return _watch(child, reports, timeout)


def _watch(child: subprocess.Popen[bytes], reports: int, timeout: float) -> _Outcome:
    assert child.stdout
    output = child.stdout.fileno()
    received = {reports: b"", output: b""}
    poller = select.poll()
    for pipe in received:
        poller.register(pipe, select.POLLIN)
    open_pipes = len(received)
    report: dict[str, Any] = {}
    deadline = time.monotonic() + SETUP_TIMEOUT_SECONDS
    status = None
    while time.monotonic() < deadline:
        # A process that the constructor started may keep the pipes open after the child is gone.
        status = child.poll()
        ready = poller.poll(1000 * _POLL_SECONDS if open_pipes and status is None else 1)
        if status is not None and not ready:
            break
        for pipe, _ in ready:
            received[pipe] += (chunk := os.read(pipe, 1 << 16))
            if not chunk:
                poller.unregister(pipe)
                open_pipes -= 1
        received[output] = received[output][-_LAST_WORDS_BYTES:]
        *lines, received[reports] = received[reports].split(b"\n")
        if lines:
            with suppress(ValueError):  # A constructor may write to any descriptor.
                report = json.loads(lines[-1])
                if report["stage"] == "loading":
                    deadline = time.monotonic() + timeout
    return _Outcome(report, status, " ".join(received[output].decode(errors="replace").split()))


def _kill_group(leader: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)


def _constructor_failed(path: str, outcome: _Outcome, timeout: float) -> LoadError:
    said = f"; its last words: {outcome.last_words}" if outcome.last_words else ""
    if outcome.status is None:
        message = f"its initialisation timed out after {timeout:g} s in a trial load{said}"
        hint = "if it is only slow, raise the limit with isolate=SECONDS or LAZYOPS_ISOLATE_TIMEOUT"
        return LoadError(path, "init_hang", message, hint)
    if outcome.status >= 0:
        message = f"its initialisation exited with status {outcome.status} in a trial load{said}"
        hint = "it ends the process when it misses something: check its settings and licence"
        return LoadError(path, "init_exit", message, hint)
    number = -outcome.status
    name = next((each.name for each in signal.Signals if each == number), f"signal {number}")
    message = f"its initialisation crashed with {name} ({signal.strsignal(number)}) in a trial load"
    hint = "check that no other copy or version of it is loaded, or load it under a debugger"
    if number == signal.SIGILL:
        hint = "it is probably built for a newer CPU: rebuild it, or give a plainer fallback"
    return LoadError(path, "init_crash", message + said, hint)


def _trial_failed(path: str, cause: str) -> LoadError:
    hint = "check that sys.executable can import lazyops, or load it without isolation"
    return LoadError(path, "trial_failed", f"its trial load could not be run: {cause}", hint)
