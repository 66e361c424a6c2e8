"""Runs a child process that may crash, hang, fork or flood its output, and ends it in time."""

from __future__ import annotations

import json
import os
import select
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

_LAST_WORDS_BYTES = 1000
_PIPE_BYTES = 1 << 16
_POLL_SECONDS = 0.05

Report = dict[str, Any]


class Outcome(NamedTuple):
    """`status` is None if the child ran out of time, and below zero for a signal."""

    reports: list[Report]
    status: int | None
    last_words: str

    def ending(self, seconds: float) -> tuple[str, str]:
        """The `reason` for a child that ended too early, and what it did in words."""
        if self.status is None:
            return "init_hang", f"timed out after {seconds:g} s"
        if self.status >= 0:
            return "init_exit", f"exited with status {self.status}"
        number = -self.status
        name = next((each.name for each in signal.Signals if each == number), f"signal {number}")
        return "init_crash", f"crashed with {name} ({signal.strsignal(number)})"


def run_child(
    command: Sequence[str],
    job: Mapping[str, Any],
    environment: Mapping[str, str],
    seconds_after: Callable[[Report], float | None],
) -> Outcome:
    """The child reads `job` as JSON, and writes lines of JSON to the descriptor job["reports"].

    `seconds_after` gets each report, and {} at the start. A number is a new limit from then on.
    """
    with ExitStack() as stack:
        reports, reports_end = os.pipe()
        stack.callback(os.close, reports)
        try:
            text = json.dumps({**job, "reports": reports_end}).encode()
            child = subprocess.Popen(
                command,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[reports_end],
                env=environment,
                start_new_session=True,
                # With room for the whole job, a child that never reads cannot hold us up.
                pipesize=len(text) if len(text) > _PIPE_BYTES else -1,
            )
        finally:
            os.close(reports_end)
        stack.enter_context(child)
        stack.callback(_kill_group, child.pid)
        assert child.stdin
        with suppress(BrokenPipeError), child.stdin:
            child.stdin.write(text)
        return _watch(child, reports, seconds_after)


def _watch(
    child: subprocess.Popen[bytes], pipe: int, seconds_after: Callable[[Report], float | None]
) -> Outcome:
    assert child.stdout
    output = child.stdout.fileno()
    received = {pipe: b"", output: b""}
    poller = select.poll()
    for each in received:
        poller.register(each, select.POLLIN)
    open_pipes = len(received)
    reports: list[Report] = []
    deadline = time.monotonic() + (seconds_after({}) or 0)
    status = None
    while time.monotonic() < deadline:
        # A process that the child started may keep the pipes open after the child is gone.
        status = child.poll()
        ready = poller.poll(1000 * _POLL_SECONDS if open_pipes and status is None else 1)
        if status is not None and not ready:
            break
        for each, _ in ready:
            received[each] += (chunk := os.read(each, _PIPE_BYTES))
            if not chunk:
                poller.unregister(each)
                open_pipes -= 1
        received[output] = received[output][-_LAST_WORDS_BYTES:]
        *lines, received[pipe] = received[pipe].split(b"\n")
        for line in lines:
            with suppress(ValueError):  # The code on trial may write to any descriptor.
                if isinstance(report := json.loads(line), dict):
                    reports.append(report)
                    if seconds := seconds_after(report):
                        deadline = time.monotonic() + seconds
    return Outcome(reports, status, " ".join(received[output].decode(errors="replace").split()))


def _kill_group(leader: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)
