"""The threads of a running plan, and how the first failure ends them all."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, TypeVar

Result = TypeVar("Result")

# After Ctrl-C, a thread that is stuck in Python code is left behind when this many seconds are up.
_GRACE = 1.0


class Cancelled(BaseException):
    """Unwinds a branch after another has failed. No operator should mistake it for its own."""


class Cancellation:
    """Holds the first failure among the branches of one run."""

    def __init__(self) -> None:
        self._failures: list[BaseException] = []

    def fail(self, error: BaseException) -> None:
        if not isinstance(error, Cancelled):
            self._failures.append(error)

    def check(self) -> None:
        if self._failures:
            raise Cancelled

    def run(self, body: Callable[[], None]) -> None:
        """Run the whole, and raise the failure that cancelled it, if one did."""
        try:
            return body()
        except Cancelled:
            pass
        try:
            raise self._failures[0]
        finally:
            # Its traceback leads back here, and such a cycle would keep queues and sockets open.
            self._failures[:] = [Cancelled()]

    def run_together(self, branches: Sequence[Callable[[], None]]) -> None:
        """Run the first branch on this thread and each other on a new one, and wait for all."""
        threads: list[threading.Thread] = []
        try:
            try:
                for branch in branches[1:]:
                    thread = threading.Thread(
                        target=self._run_branch, args=(branch,), name="lazyops-plan", daemon=True
                    )
                    thread.start()
                    threads.append(thread)
                branches[0]()
            except (Exception, Cancelled) as error:
                self.fail(error)
            for thread in threads:
                thread.join()
        except BaseException as interrupt:
            self.fail(interrupt)
            deadline = time.monotonic() + _GRACE
            for thread in threads:
                thread.join(max(0, deadline - time.monotonic()))
            raise
        self.check()

    def _run_branch(self, branch: Callable[[], None]) -> None:
        try:
            branch()
        except BaseException as error:
            self.fail(error)


def in_thread(function: Callable[..., Result], *arguments: Any) -> Future[Result]:
    """A thread for each call. A pool could run out while its calls wait for each other."""
    future: Future[Result] = Future()

    def run() -> None:
        future.set_running_or_notify_cancel()
        try:
            future.set_result(function(*arguments))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="lazyops-call", daemon=True).start()
    return future
