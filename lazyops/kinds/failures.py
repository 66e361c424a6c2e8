"""Finds the cause behind an exception that a kind let out."""

from __future__ import annotations

import os

from lazyops._native import dl
from lazyops.binary.diagnosis import diagnose
from lazyops.errors import LoadError

# What the system's loader says, however the kind reached it.
_LOADER_WORDS = ("shared object", "undefined symbol", "not found (required by", "ELF", "static TLS")


def explain_failure(path: str, kind: str, error: Exception) -> LoadError:
    is_loaders = any(words in str(error) for words in _LOADER_WORDS)
    if (
        is_loaders
        and isinstance(error, OSError)
        and os.path.isfile(path)
        and not dl.is_loaded(path)
    ):
        cause = diagnose(path, str(error))
        if cause.reason != "load_failed":
            return cause
    message = f"its kind {kind} raised {type(error).__name__}: {error}"
    return LoadError(path, "kind_failed", message, "the error's __cause__ has the traceback")
