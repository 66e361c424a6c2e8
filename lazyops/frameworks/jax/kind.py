"""Libraries of XLA FFI handlers, whose exported symbols name them."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from lazyops._native import dl
from lazyops.binary.elf.symbols import Symbols, read_symbols
from lazyops.frameworks.base import FrameworkKind
from lazyops.frameworks.ctypes import c_names
from lazyops.kinds.base import Kind, OnDemand
from lazyops.kinds.native import dlopen

if TYPE_CHECKING:
    from lazyops.kinds.base import Reduce


class JaxKind(FrameworkKind):
    module = "jax"
    title = "JAX"
    distribution = "jax"

    @staticmethod
    def recognises_symbols(symbols: Symbols) -> bool:
        uses_ffi = any(name.startswith(("_ZN3xla3ffi", "_ZNK3xla3ffi")) for name in symbols.defined)
        # An extension module hands its handlers over in Python, as capsules.
        names = c_names(symbols) if uses_ffi else []
        return bool(names) and not any(name.startswith("PyInit_") for name in names)

    def declare(self, path: str) -> list[str]:
        self._names = c_names(read_symbols(path))
        if not self._names:
            raise self.wrong_kind(path, "C symbol, as XLA_FFI_DEFINE_HANDLER_SYMBOL makes")
        return self._names

    def load(self, path: str) -> OnDemand:
        return OnDemand(self._names, partial(self._register, path, dlopen(path).handle))

    def _register(self, path: str, handle: int, name: str) -> Any:
        """At the lookup, since XLA calls what it is given, and only the caller knows a handler."""
        ffi, address = self.framework.ffi, dl.symbol(handle, name)
        try:
            ffi.register_ffi_target(name, ffi.pycapsule(address), platform="cpu")
        except Exception as error:
            raise self.refused(path, error) from error
        return partial(ffi.ffi_call, name)

    def make_picklable(self, operator: Any, reduce: Reduce) -> Any:
        return Kind.make_picklable(self, operator, reduce)
