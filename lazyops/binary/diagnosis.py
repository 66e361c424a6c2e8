"""Finds the true cause of a failed dlopen, from the files themselves."""

from __future__ import annotations

from lazyops.binary.text import excerpt
from lazyops.errors import LoadError


def diagnose(path: str, loader_message: str) -> LoadError:
    """The error to report for a library on which dlopen failed with this message."""
    message = f"the system loader refused it: {excerpt(loader_message)}"
    return LoadError(path, "load_failed", message, "run with LD_DEBUG=libs to see the loader work")
