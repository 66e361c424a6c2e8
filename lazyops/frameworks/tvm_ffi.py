"""TVM FFI libraries, whose exported symbols name their functions."""

from __future__ import annotations

from lazyops.binary.elf.symbols import Symbols, read_symbols
from lazyops.frameworks.base import FrameworkKind
from lazyops.kinds.base import OnDemand
from lazyops.kinds.native import dlopen

_PREFIX = "__tvm_ffi_"
_NOT_FUNCTIONS = ("_metadata_", "_doc_", "_library_", "_cubin_")


class TvmFfiKind(FrameworkKind):
    module = "tvm_ffi"
    title = "TVM FFI"
    distribution = "apache-tvm-ffi"

    @staticmethod
    def recognises_symbols(symbols: Symbols) -> bool:
        return any(name.startswith(_PREFIX) for name in symbols.defined)

    def declare(self, path: str) -> list[str]:
        exported = sorted(name for name in read_symbols(path).defined if name.startswith(_PREFIX))
        if not exported:
            raise self.wrong_kind(path, f"{_PREFIX}* symbol")
        names = (symbol.removeprefix(_PREFIX) for symbol in exported)
        self._names = [name for name in names if not name.startswith(_NOT_FUNCTIONS)]
        return self._names

    def load(self, path: str) -> OnDemand:
        # TVM's own loader binds lazily, so an undefined symbol would kill the first call.
        loaded_as = dlopen(path).name
        try:
            # load_module would choose a loader by the suffix, and has none for libx.so.1.
            load = self.framework.get_global_func("ffi.Module.load_from_file.so")
            return OnDemand(self._names, load(loaded_as, "so").get_function)
        except Exception as error:
            raise self.refused(path, error) from error
