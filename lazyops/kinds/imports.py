"""What loading needs of Python's import system, by its public names alone.

A claim is held while a library's own code runs. That code may import modules, and modules may look
operators up, so a claim is taken by importing a made-up module: only then does Python's deadlock
detection see every edge of a cycle.
"""

from __future__ import annotations

import os
import sys
from _thread import _local

from lazyops.errors import StillLoading

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Container, Iterator
    from types import FrameType, ModuleType
    from typing import Any

# Claims are submodules of this one, so that nothing searches sys.path for them.
__path__: list[str] = []
_this_thread = _local()
# Importing it by name would load importlib and warnings.
_ModuleSpec: Any = type(sys.__spec__)


class _Claim(Exception):
    """The finder and loader of a claim. It ends by raising itself, so that no module stays."""

    @staticmethod
    def find_spec(name: str, *_: object) -> Any:
        return _ModuleSpec(name, _Claim) if name.startswith(f"{__name__}.") else None

    @staticmethod
    def create_module(spec: object) -> None:
        pass

    @staticmethod
    def exec_module(module: ModuleType) -> None:
        _this_thread.claims = (*_this_thread.claims, module.__name__)
        _this_thread.work()
        raise _Claim


def with_claim(name: str, work: Callable[[], None]) -> None:
    """Do `work` while no other thread has this claim. StillLoading if that would deadlock."""
    # The child of a fork has no thread to release the parent's claims, so it has its own.
    name = f"{__name__}.<{os.getpid()} {name.replace('.', ' ')}>"
    held = _this_thread.claims = getattr(_this_thread, "claims", ())
    if name in held:
        return work()
    if _Claim not in sys.meta_path:
        sys.meta_path.append(_Claim)
    try:
        _this_thread.work = work
        # This returns another thread's module: at its end, or at once in a cycle.
        while __import__(name, fromlist=["*"]) is not sys.modules.get(name):
            pass
    except _Claim:
        return None
    except RuntimeError:  # Before the work has begun, it is how Python reports a cycle.
        if name in _this_thread.claims:
            raise
    finally:
        _this_thread.claims, _this_thread.work = held, None
    raise StillLoading


def being_imported(threads: Container[int] | None = None) -> Iterator[ModuleType]:
    """The modules whose bodies these threads, or any, are in the middle of."""
    for thread, innermost in sys._current_frames().items():
        frame: FrameType | None = innermost if threads is None or thread in threads else None
        while frame:
            module = sys.modules.get(frame.f_globals.get("__name__", "__main__"))
            is_body = frame.f_code.co_name == "<module>" and frame.f_locals is frame.f_globals
            if module and is_body and module is not sys.modules.get("__main__"):
                yield module
            frame = frame.f_back


def start_over(module: ModuleType) -> None:
    """In the child of a fork, have the next use of a half-imported module run it again.

    Importing it would wait for ever, on a lock that a thread of the parent holds.
    """
    from importlib.util import LazyLoader, module_from_spec

    if (old := module.__spec__) and old.loader:
        loader = LazyLoader(old.loader)
        spec = _ModuleSpec(old.name, loader, origin=old.origin)
        spec.has_location = old.has_location
        spec.submodule_search_locations = old.submodule_search_locations
        sys.modules[old.name] = module_from_spec(spec)
        loader.exec_module(sys.modules[old.name])
