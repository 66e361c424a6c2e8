"""Python modules as libraries."""

from __future__ import annotations

import sys

from lazyops.errors import StillLoading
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
            from lazyops.packages.causes import explain_raised

            raise explain_raised(path, error) from error
        if module in being_imported():
            raise StillLoading
        modules = [module]
        if hasattr(module, "__path__"):
            modules += [m for n, m in sys.modules.copy().items() if n.startswith(path + ".")]
        self._operators: dict[str, Any] = {}
        for module in modules:
            if isinstance(module, type(sys)):  # An ordinary access would set off a lazy one.
                self._operators |= object.__getattribute__(module, "__dict__").get(DECLARED, {})
        return self._operators

    def declaration_of(self, name: str) -> Declaration:
        operator = self._operators[name]
        summary = (operator.__doc__ or "").strip().partition("\n\n")[0]
        return Declared(operator.signature.text, " ".join(summary.split()))

    def make_picklable(self, operator: Any, reduce: Reduce) -> Operator:
        # A copy, since each registry pickles it in its own way.
        copy: Operator = operator.pickled_by(reduce)
        return copy
