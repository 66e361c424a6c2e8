"""A native operator as a JAX function: a call through XLA's FFI, with its gradient rule."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from functools import cache, lru_cache, partial
from importlib import import_module
from typing import Any

import numpy as np

from lazyops._native import engine as native
from lazyops.errors import OpError
from lazyops.frameworks.backward import Backward, Call
from lazyops.frameworks.bridge import Bridge, Frozen, Type, freeze

# By name, so that freezing a program brings in JAX only if the program uses it.
jax: Any = import_module("jax")
SymbolicZero = jax.custom_derivatives.SymbolicZero

_TARGET = "lazyops"
jax.ffi.register_ffi_target(_TARGET, native.xla_handler(), platform="cpu")

_bridge = cache(Bridge)


class JaxFunction:
    """Inputs are positional, and attributes are keywords."""

    def __init__(self, name: str, engine: str, num_outputs: int | None) -> None:
        self._asked = name, engine, num_outputs
        self._bridge = _bridge(*self._asked)
        self.__name__ = name.rpartition("::")[2]

    def __call__(self, /, *inputs: Any, **attributes: Any) -> Any:
        for key, value in attributes.items():
            if any(isinstance(each, jax.core.Tracer) for each in jax.tree.leaves(value)):
                raise OpError(
                    f"{self._bridge.name}: attribute {key!r} is traced: name it in static_argnames"
                )
        arrays = (
            each if isinstance(each, jax.Array) else jax.numpy.asarray(each) for each in inputs
        )
        outputs = _call(self._bridge, freeze(attributes), None, *arrays)
        return outputs[0] if len(outputs) == 1 else outputs

    def __reduce__(self) -> tuple[Any, ...]:
        return JaxFunction, self._asked

    def __repr__(self) -> str:
        return f"<JAX function {self._bridge.signature.text}>"


def _call(
    bridge: Bridge, attributes: Frozen, expected: tuple[Type, ...] | None, *inputs: Any
) -> Any:
    # As text too, since 1 and 1.0 are equal, and may mean different dtypes.
    return _compiled(bridge, attributes, repr(attributes), expected)(*inputs)


@lru_cache(maxsize=1024)
def _compiled(
    bridge: Bridge, attributes: Frozen, text: str, expected: tuple[Type, ...] | None
) -> Any:
    """`expected` serves where the operator has no shape rule."""
    settings = dict(attributes)
    # The same in every process, so that JAX's persistent cache works.
    digest = hashlib.sha256(repr((bridge.name, bridge.engine, text)).encode()).digest()
    key = int.from_bytes(digest[:8], signed=True)
    bridge.operator.bind_for_xla(key, settings)

    @jax.custom_vjp  # type: ignore[untyped-decorator]
    def operator(*inputs: Any) -> tuple[Any, ...]:
        given = _types_of(inputs)
        types = (
            bridge.try_types(given, settings) or expected or bridge.output_types(given, settings)
        )
        call = jax.ffi.ffi_call(
            _TARGET,
            [_structure(bridge, type) for type in types],
            has_side_effect=bridge.operator.may_block,
            vmap_method="sequential",
        )
        return tuple(call(*inputs, key=np.int64(key)))

    def forward(*primals: Any) -> tuple[Any, Any]:
        inputs = [each.value for each in primals]
        plan = Backward(bridge, settings, [each.perturbed for each in primals])
        outputs = operator(*inputs)
        rest = partial(_backward, bridge, plan, _types_of(inputs))
        return outputs, jax.tree_util.Partial(rest, plan.select_saved(inputs, outputs))

    operator.defvjp(forward, lambda rest, gradients: rest(gradients), symbolic_zeros=True)
    return jax.jit(operator, inline=True)


def _backward(
    bridge: Bridge, plan: Backward, inputs: list[Type], saved: list[Any], gradients: Sequence[Any]
) -> tuple[Any, ...]:
    def perform(call: Call, arrays: list[Any]) -> Any:
        expected = tuple(inputs[index] for index in call.gradients_of or ()) or None
        step = _bridge(call.type, bridge.engine, len(call.outputs))
        return _call(step, freeze(call.attributes), expected, *arrays)

    dense = [
        jax.numpy.zeros(each.shape, each.dtype)
        if counts and isinstance(each, SymbolicZero)
        else each
        for each, counts in zip(gradients, plan.reads_gradient, strict=True)
    ]
    return tuple(plan.run(saved, dense, perform))


def _types_of(arrays: Sequence[Any]) -> list[Type]:
    return [(each.dtype.name, tuple(map(int, each.shape))) for each in arrays]


def _structure(bridge: Bridge, type: Type) -> Any:
    name, shape = type
    if name in ("string", "bytes", "resource"):
        raise OpError(f"{bridge.name}: it makes a {name}, which JAX cannot hold")
    dtype = np.dtype(name)
    if jax.dtypes.canonicalize_dtype(dtype) != dtype:
        raise OpError(f"{bridge.name}: it makes {name}, for which JAX needs jax_enable_x64")
    return jax.ShapeDtypeStruct(shape, dtype)
