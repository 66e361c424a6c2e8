"""Changes how Python opens extension modules."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator

__all__ = ["DlopenGuard"]


@contextlib.contextmanager
def DlopenGuard(extra_flags: int = os.RTLD_GLOBAL) -> Iterator[None]:
    flags = sys.getdlopenflags()
    sys.setdlopenflags(flags | extra_flags)
    try:
        yield
    finally:
        sys.setdlopenflags(flags)
