"""The `op` decorator. What a program declares outside any request goes to the default registry."""

from __future__ import annotations

from lazyops.kinds.python import PythonOperator, declare
from lazyops.registry import Library, default_registry
from lazyops.registry.build import loading_here
from lazyops.registry.library import DECLARED
from lazyops.registry.locks import mutex

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from lazyops.kinds.python import Gradient


def op(
    signature: str, *, engine: str | None = None, gradient: Gradient = None
) -> Callable[[Callable[..., Any]], PythonOperator]:
    """Declare a function on arrays as an operator.

    `signature` is a name, or a whole signature as in lazyops.h. `gradient` is a rule, or a
    function that writes one from the numbers of inputs and outputs, and the attributes.
    """
    if not isinstance(signature, str):
        raise TypeError('op takes the name of the operator, as in @op("acme::Scale")')

    def decorate(function: Callable[..., Any]) -> PythonOperator:
        operator = declare(function, signature, engine, gradient)
        if not any(f"{operator.module}.".startswith(f"{name}.") for name in loading_here()):
            _offer(operator)
        return operator

    return decorate


def _offer(operator: PythonOperator) -> None:
    """A later declaration replaces an earlier one, as when a notebook's cell runs again."""
    name, engine = operator.signature.name, operator.signature.engine
    with mutex:
        library = default_registry._declared
        if library is None:
            library = Library(default_registry, "__main__", "python", (DECLARED, 0))
            library.state, default_registry._declared = "loaded", library
        offers = library._offers or {}
        library._offers = {**offers, name: list(dict.fromkeys([*offers.get(name, ()), engine]))}
        library._operators[name, engine] = operator
        default_registry._note_change(library)
