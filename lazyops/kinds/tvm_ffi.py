"""TVM FFI libraries, whose exported symbols name their functions."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lazyops.kinds.framework import TVM_PREFIX, Declared, FrameworkLibrary, make_picklable
from lazyops.kinds.native import dlopen

if TYPE_CHECKING:
    from lazyops.kinds.base import Key, Operator, Reduce

_NOT_FUNCTIONS = ("_metadata_", "_doc_", "_library_", "_cubin_")


class TvmFfiLibrary(FrameworkLibrary):
    kind = "tvm_ffi"
    title = "TVM FFI"
    distribution = "apache-tvm-ffi"

    def __init__(self, path: str) -> None:
        super().__init__(path)
        exported = sorted(name for name in self.symbols.defined if name.startswith(TVM_PREFIX))
        if not exported:
            raise self.wrong_kind(f"{TVM_PREFIX}* symbol")
        names = (symbol.removeprefix(TVM_PREFIX) for symbol in exported)
        self.declarations = {
            (name, ""): Declared(f"{name}(...)")
            for name in names
            if not name.startswith(_NOT_FUNCTIONS)
        }

    def load(self) -> None:
        # TVM's own loader binds lazily, so an undefined symbol would kill the first call.
        loaded_as = dlopen(self.path).name
        try:
            # load_module would choose a loader by the suffix, and has none for libx.so.1.
            load = self.framework.get_global_func("ffi.Module.load_from_file.so")
            self._module = load(loaded_as, "so")
        except Exception as error:
            raise self.refused(error) from error

    def operator(self, key: Key, reduce: Reduce) -> Operator:
        function: Operator = make_picklable(self._module.get_function(key[0]), reduce)
        return function
