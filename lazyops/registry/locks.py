"""The registry's locks, and what keeps them usable across fork."""

import os
import sys
import time
from _thread import RLock, get_ident

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import ModuleType
    from typing import TypeVar

    Result = TypeVar("Result")

# A fork waits for other threads' triggers, until they have imported nothing new for this long.
FORK_PATIENCE_SECONDS = 2.0

# Guards every table. Nothing slow happens under it.
mutex = RLock()
# Held while a file loads. A child would take a library whose constructors were cut short for a
# loaded one, and nothing can mend that. So a fork waits for this without limit.
no_fork = RLock()

_triggering: dict[int, None] = {}
_cut_off: "list[ModuleType]" = []


def as_trigger(work: "Callable[[], Result]") -> "Result":
    """Do `work`, which may import and load, in a way that a fork in another thread respects."""
    thread = get_ident()
    if thread in _triggering:
        return work()
    try:
        _triggering[thread] = None
        return work()
    except KeyboardInterrupt:
        # Since Python 3.14 it can come between taking a lock and entering the `with` block.
        from contextlib import suppress

        for lock in (mutex, no_fork):
            with suppress(RuntimeError):
                lock.release()
        raise
    finally:
        _triggering.pop(thread, None)


def _wait_for_triggers() -> None:
    _cut_off.clear()
    imported, deadline = 0, 0.0
    while others := _triggering.keys() - {get_ident()}:
        if imported != len(sys.modules):
            imported, deadline = len(sys.modules), time.monotonic() + FORK_PATIENCE_SECONDS
        if time.monotonic() >= deadline:
            from lazyops.kinds.imports import being_imported

            _cut_off.extend(being_imported(others))
            return
        time.sleep(0.001)


def _forget_other_threads() -> None:
    for thread in _triggering.keys() - {get_ident()}:
        del _triggering[thread]
    for module in _cut_off:
        from lazyops.kinds.imports import start_over

        start_over(module)


# The hooks before a fork run from last to first, and those after it from first to last.
for _lock in (mutex, no_fork):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )
os.register_at_fork(before=_wait_for_triggers, after_in_child=_forget_other_threads)
