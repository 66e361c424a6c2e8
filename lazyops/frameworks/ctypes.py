"""Any C library: its functions, and its handle, in a namespace that is named after the file."""

from __future__ import annotations

import os
import re
from typing import TYPE_CHECKING, Any

from lazyops.binary.elf.symbols import Symbols, read_symbols
from lazyops.frameworks.base import FrameworkKind
from lazyops.kinds.base import Kind, OnDemand
from lazyops.kinds.native import dlopen

if TYPE_CHECKING:
    from lazyops.kinds.base import Reduce

_HANDLE = "CDLL"


def c_names(symbols: Symbols) -> list[str]:
    """What it exports, without C++ and what is reserved for the toolchain."""
    return sorted(name for name in symbols.defined if name.isidentifier() and name[0] != "_")


class CtypesKind(FrameworkKind):
    module = title = "ctypes"
    distribution = "Python"

    def declare(self, path: str) -> list[str]:
        stem = os.path.basename(path).partition(".")[0]
        namespace = re.sub(r"\W|^(?=\d)", "_", stem.removeprefix("lib") or stem)
        self._names = [f"{namespace}::{name}" for name in {_HANDLE, *c_names(read_symbols(path))}]
        return self._names

    def load(self, path: str) -> OnDemand:
        library = self.framework.CDLL(path, handle=dlopen(path).handle)

        def find(name: str) -> Any:
            name = name.partition("::")[2]
            # Through the handle's own cache, so that both see the same `argtypes`.
            return (lambda: library) if name == _HANDLE else getattr(library, name)

        return OnDemand(self._names, find)

    def make_picklable(self, operator: Any, reduce: Reduce) -> Any:
        """A C function stays itself, so that `argtypes` can be set on it."""
        kind = FrameworkKind if hasattr(operator, "argtypes") else Kind
        return kind.make_picklable(self, operator, reduce)
