"""Runs an operator that is not a native one as a step of a net."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from lazyops.errors import OpError

if TYPE_CHECKING:
    from lazyops.runtime.workspace import Workspace


def python_step(
    workspace: Workspace, operator: Any, op_def: Any, attributes: dict[str, Any], place: str
) -> Callable[[], None]:
    if create_step := getattr(operator, "create_step", None):
        step: Callable[[], None] = create_step(workspace, op_def)
        return step
    inputs, outputs, blobs = op_def.input[:], op_def.output[:], workspace.blobs
    prefix = f"{op_def.type}: "
    attributes = {name: _decoded(value) for name, value in attributes.items()}
    if hasattr(operator, "signature"):  # A framework's function has none, and takes no count.
        attributes["num_outputs"] = len(outputs)

    def run() -> None:
        for name in inputs:
            if not blobs.has_value(name):
                raise OpError(f"{place}: its input {name!r} has no value")
        try:
            result = operator(*map(blobs.fetch, inputs), **attributes)
            results = result if isinstance(result, tuple) else () if result is None else (result,)
            if len(results) < len(outputs):
                raise OpError(f"it made {len(results)} of the {len(outputs)} outputs in the net")
            for name, value in zip(outputs, results, strict=False):
                blobs.feed(name, value)
        except OpError as error:
            raise type(error)(f"{place}: {str(error).removeprefix(prefix)}") from error
        except Exception as error:
            raise OpError(f"{place}: {type(error).__name__}: {error}") from error

    return run


def _decoded(value: Any) -> Any:
    """A net stores text as bytes, but a Python function expects what it was given."""
    if isinstance(value, list):
        return list(map(_decoded, value))
    return value.decode("utf-8", "surrogateescape") if isinstance(value, bytes) else value
