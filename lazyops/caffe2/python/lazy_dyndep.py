"""Registers operator libraries, to be loaded when they are needed."""

from __future__ import annotations

import os
from collections.abc import Callable

from lazyops.caffe2.python import dyndep, lazy
from lazyops.errors import LoadError
from lazyops.registry import default_registry

__all__ = ["GetImportedOpsLibraries", "RegisterOpsLibrary", "SetErrorHandler"]


def RegisterOpsLibrary(name: str | os.PathLike[str]) -> None:
    dyndep.request(name)


def SetErrorHandler(handler: Callable[[LoadError], object] | None) -> None:
    default_registry.set_error_handler(handler)


def GetImportedOpsLibraries() -> set[str]:
    """Load what is pending, and return the paths of the libraries that have loaded."""
    lazy.TriggerLazyImport()
    return dyndep.GetImportedOpsLibraries()
