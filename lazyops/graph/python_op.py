"""Adds a Python function to a net, as the `Python` operator.

A NetDef holds only a token that stands for the function, so reading a net from a file can never
run code. To create such a net in another process, send `export_functions` along with it.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lazyops.errors import OpError
from lazyops.formats.arguments import walk
from lazyops.formats.messages import NetDef
from lazyops.graph.net import Net

# `function(inputs, outputs)`, or `(builder, args, kwargs)`, where the builder returns one.
Source = Callable[..., object] | tuple[Callable[..., Any], Sequence[Any], Mapping[str, Any]]


@dataclass(frozen=True)
class PythonFunctions:
    forward: Source
    gradient: Source | None
    pass_workspace: bool


# A token may outlive its net, in a copy or as bytes, so entries stay.
_functions: dict[str, PythonFunctions] = {}


def python_attributes(
    function: Source,
    gradient: Source | None = None,
    *,
    pass_workspace: bool = False,
    grad_output_indices: Sequence[int] | None = None,
    grad_input_indices: Sequence[int] | None = None,
) -> dict[str, Any]:
    """The attributes of a `Python` operator that calls `function`."""
    name = getattr(_callable_in(function), "__name__", "function")
    if gradient is not None:
        _callable_in(gradient)
    token = f"{name}:{os.urandom(8).hex()}"
    _functions[token] = PythonFunctions(function, gradient, pass_workspace)
    indices = {"grad_output_indices": grad_output_indices, "grad_input_indices": grad_input_indices}
    return {"token": token} | {key: list(value) for key, value in indices.items() if value}


def python_operator(
    net: Net, function: Source, gradient: Source | None = None, **options: Any
) -> Callable[..., Any]:
    """Something to call with inputs and outputs, like the net's other operators."""
    attributes = python_attributes(function, gradient, **options)

    def add(inputs: Any, outputs: Any = None, **more: Any) -> Any:
        return net.add_op("Python", inputs, outputs, **attributes, **more)

    return add


def functions_for(token: str) -> PythonFunctions:
    if token not in _functions:
        raise OpError(
            f"Python: this process has no function {token!r}:"
            " a net holds only a token for it, so the program that runs the net must build it too"
        )
    return _functions[token]


def export_functions(net_defs: Iterable[NetDef]) -> dict[str, PythonFunctions]:
    """The functions that these nets call, to be pickled."""
    tokens = (
        argument.s.decode()
        for net_def in net_defs
        for op_def in walk(net_def)
        if op_def.type in ("Python", "PythonGradient")
        for argument in op_def.arg
        if argument.name == "token"
    )
    return {token: functions_for(token) for token in tokens}


def import_functions(functions: Mapping[str, PythonFunctions]) -> None:
    _functions.update(functions)


def _callable_in(source: Source) -> Callable[..., Any]:
    function = source[0] if isinstance(source, tuple) and len(source) == 3 else source
    if not callable(function):
        raise TypeError(f"expected a function or (builder, args, kwargs), got {source!r}")
    return function
