"""What the libraries of PyTorch, TVM FFI and ONNX Runtime have in common."""

from __future__ import annotations

import copyreg
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from lazyops.binary.checks import check_library
from lazyops.binary.elf.symbols import Symbols, read_symbols
from lazyops.errors import LoadError
from lazyops.kinds.base import Loadable

if TYPE_CHECKING:
    from lazyops.kinds.base import Reduce

TVM_PREFIX = "__tvm_ffi_"
ONNX_RUNTIME_ENTRY = "RegisterCustomOps"
# torch::Library::Library, the stable ABI's counterpart, and the older c10::RegisterOperators.
_TORCH_REGISTRARS = ("_ZN5torch7LibraryC", "aoti_torch_library_init_", "_ZN3c1017RegisterOperators")

# By id, and with the operator to keep that id its own: frameworks' objects need not be hashable.
_reducers: dict[int, tuple[object, Reduce]] = {}


class Declared(NamedTuple):
    signature: str
    doc: str = ""


def framework_of(path: str) -> str | None:
    try:
        return _framework_with(read_symbols(path))
    except LoadError:
        return None  # The system's loader may do better with its symbol table.


def _framework_with(symbols: Symbols) -> str | None:
    if any(name.startswith(_TORCH_REGISTRARS) for name in symbols.undefined):
        return "torch"
    if any(name.startswith(TVM_PREFIX) for name in symbols.defined):
        return "tvm_ffi"
    return "onnxruntime" if ONNX_RUNTIME_ENTRY in symbols.defined else None


class FrameworkLibrary(Loadable):
    """Its `kind` is the name of the framework's module, which `prepare` puts in `framework`."""

    title: ClassVar[str]
    distribution: ClassVar[str]
    framework: Any

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self.symbols = read_symbols(path)

    def prepare(self) -> None:
        try:
            self.framework = import_module(self.kind)
        except Exception as error:
            if isinstance(error, ModuleNotFoundError) and error.name == self.kind:
                message = f"it is a library for {self.title}, which is not installed"
                hint = f"pip install {self.distribution}"
                raise LoadError(self.path, "missing_framework", message, hint) from error
            message = f"importing {self.kind} raised {type(error).__name__}: {error}"
            hint = f"mend the installation of {self.distribution}"
            raise LoadError(self.path, "import_error", message, hint) from error

    def check(self) -> None:
        check_library(self.path)

    def wrong_kind(self, lacks: str) -> LoadError:
        message = f"it is registered as a library for {self.title}, but exports no {lacks}"
        return LoadError(self.path, "wrong_kind", message, "correct `kind`, or leave it out")

    def refused(self, error: Exception) -> LoadError:
        message = f"{self.title} refused it: {error}"
        return LoadError(self.path, "framework_refused", message, self.rebuild_hint())

    def rebuild_hint(self) -> str:
        return f"use a build of it for {self.title} {self.framework.__version__}"


def make_picklable(operator: Any, reduce: Reduce) -> Any:
    """Have the framework's own object pickle with its library, since a proxy would slow calls."""
    _reducers.setdefault(id(operator), (operator, reduce))
    copyreg.pickle(type(operator), _reduce)
    return operator


def _reduce(operator: Any) -> Any:
    known = _reducers.get(id(operator))
    return known[1]() if known else operator.__reduce_ex__(2)
