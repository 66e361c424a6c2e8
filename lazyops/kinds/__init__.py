"""The kinds of library. Each is one module here, with a subclass of `base.Loadable`."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from lazyops.kinds.base import Loadable

# A kind is named after its module.
CLASS_NAMES = {
    "native": "NativeLibrary",
    "python": "PythonModule",
    "torch": "TorchLibrary",
    "tvm_ffi": "TvmFfiLibrary",
    "onnxruntime": "OnnxRuntimeLibrary",
}

_classes: dict[str, type[Loadable]] = {}


def open_library(path: str, kind: str | None = None) -> Loadable:
    """Read a library without loading it. Without `kind`, the file says what it is."""
    if kind is None:
        return _recognise(path)
    if kind not in _classes:
        module = __import__(f"{__name__}.{kind}", fromlist=[CLASS_NAMES[kind]])
        _classes[kind] = getattr(module, CLASS_NAMES[kind])
    return _classes[kind](path)


def _recognise(path: str) -> Loadable:
    library = open_library(path, "native")
    if library.declarations is not None:
        return library
    from lazyops.kinds.framework import framework_of

    framework = framework_of(path)
    if not framework:
        return library
    recognised = open_library(path, framework)
    recognised.identity = library.identity  # Its kind was read from that file.
    return recognised
