"""Python modules as libraries."""

from __future__ import annotations

import sys

from lazyops._native import dl
from lazyops.errors import LoadError, StillLoading
from lazyops.kinds.base import Declared, Kind
from lazyops.kinds.imports import being_imported

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

    from lazyops.kinds.base import Declaration, Operator, Reduce

# Kept in the module's own globals, so that a failed import takes its operators with it.
DECLARED = "__lazyops_operators__"


class ModuleKind(Kind):
    """A module, with the operators that it and its imported submodules declare."""

    def check_before_load(self, path: str) -> None:
        pass

    def load(self, path: str) -> Mapping[str, Operator]:
        try:
            # Unlike import_module, this gives way when two threads import each other's modules.
            __import__(path)
            module = sys.modules[path]
        except Exception as error:
            raise _explain(path, error) from error
        if any(module in being_imported(frame) for frame in sys._current_frames().values()):
            raise StillLoading
        modules = [module]
        if hasattr(module, "__path__"):
            modules += [m for n, m in sys.modules.copy().items() if n.startswith(path + ".")]
        self._operators: dict[str, Any] = {}
        for module in modules:
            self._operators |= getattr(module, "__dict__", {}).get(DECLARED, {})
        return self._operators

    def declaration_of(self, name: str) -> Declaration:
        operator = self._operators[name]
        summary = (operator.__doc__ or "").strip().partition("\n\n")[0]
        return Declared(operator.signature.text, " ".join(summary.split()))

    def make_picklable(self, operator: Any, reduce: Reduce) -> Operator:
        # A copy, since each registry pickles it in its own way.
        copy: Operator = operator.pickled_by(reduce)
        return copy


def _explain(name: str, error: Exception) -> LoadError:
    if isinstance(error, ModuleNotFoundError) and error.name:
        if f"{name}.".startswith(f"{error.name}."):
            hint = "install its package, or add its folder to PYTHONPATH"
            return LoadError(name, "not_found", f"no module named {error.name!r}", hint)
        message = f"it imports {error.name}, which was not found"
        return LoadError(name, "missing_dependency", message, f"install {error.name}")
    path = error.path if isinstance(error, ImportError) else None
    if path and path.endswith(".so") and not dl.is_loaded(path):
        from lazyops.binary.diagnosis import diagnose

        cause = diagnose(path, str(error))
        message = f"it imports {path}, which cannot be loaded: {cause.detail}"
        return LoadError(name, cause.reason, message, cause.hint)
    message = f"importing it raised {type(error).__name__}: {error}"
    hint = f"python -c 'import {name}' shows the traceback"
    return LoadError(name, "import_error", message, hint)
