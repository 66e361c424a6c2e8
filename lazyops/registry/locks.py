"""The two kinds of lock in the registry, and what keeps them usable across fork.

`mutex` guards bookkeeping, and nothing slow happens under it. A claim is held while a library's
own code runs. That code may import modules, and modules may look operators up, so a claim is one
of Python's import locks: only then does its deadlock detection see every edge of a cycle.
"""

from __future__ import annotations

import os
import sys
import time
from _thread import RLock, get_ident

from lazyops.errors import StillLoading

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TypeVar

    Result = TypeVar("Result")

# The claim under which files are checked, tried and loaded, one at a time.
FILES = "files"
# A fork waits this long for imports that other threads' triggers have begun.
FORK_PATIENCE_SECONDS = 2.0

mutex = RLock()

_importlib = sys.modules["_frozen_importlib"]
_triggering_threads: dict[int, None] = {}
_claims_for_fork: dict[int, Any] = {}


def with_claim(name: str, work: Callable[[], Result]) -> Result:
    """Do `work` while no other thread has this claim. StillLoading if that would deadlock."""
    try:
        with _claim(name):
            return work()
    except _importlib._DeadlockError:
        raise StillLoading from None


def _claim(name: str) -> Any:
    return _importlib._ModuleLockManager(f"<lazyops {name}>")


def as_trigger(work: Callable[[], Result]) -> Result:
    """Do `work`, which may import and load, in a way that a fork in another thread respects."""
    thread = get_ident()
    if thread in _triggering_threads:
        return work()
    try:
        _triggering_threads[thread] = None
        return work()
    finally:
        _triggering_threads.pop(thread, None)


def _others_are_triggering() -> bool:
    return bool(_triggering_threads.keys() - {get_ident()})


def _before_fork() -> None:
    try:
        deadline = time.monotonic() + FORK_PATIENCE_SECONDS
        while _others_are_triggering() and time.monotonic() < deadline:
            time.sleep(0.001)
        # A child would take a library whose constructors were cut short for a loaded one, and
        # nothing can mend that. So this wait has no limit.
        claim = _claim(FILES)
        claim.__enter__()
        _claims_for_fork[get_ident()] = claim
    finally:
        mutex.acquire()


def _after_fork_in_parent() -> None:
    mutex.release()
    if claim := _claims_for_fork.pop(get_ident(), None):
        claim.__exit__()


def _after_fork_in_child() -> None:
    mutex.release()
    _claims_for_fork.clear()
    # An import lock is made anew when the table lacks it.
    locks = _importlib._module_locks
    locks.pop(f"<lazyops {FILES}>", None)
    if not _others_are_triggering():
        return
    # Those threads are gone, so what they were importing has to start over.
    for name, reference in list(locks.items()):
        owner = getattr(reference(), "owner", None)
        if owner != get_ident():
            locks.pop(name, None)
            if owner in _triggering_threads:
                sys.modules.pop(name, None)
    for thread in _triggering_threads.keys() - {get_ident()}:
        del _triggering_threads[thread]


os.register_at_fork(
    before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child
)
