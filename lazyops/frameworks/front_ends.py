"""A native operator as a function of another framework. Each imports its framework when called."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def to_torch(name: str, *, engine: str | None = None, num_outputs: int | None = None) -> Any:
    """The operator as a torch custom operator, which compiles, exports and differentiates.

    It reads the manifest, and the first call loads the library. `num_outputs` asks for optional
    outputs.
    """
    from lazyops.frameworks.torch.custom_op import custom_op

    return custom_op(name, engine or "", num_outputs).overload


def to_jax(
    name: str, *, engine: str | None = None, num_outputs: int | None = None
) -> Callable[..., Any]:
    """The operator as a function on JAX's arrays, for `jit`, `grad` and `vmap`.

    It reads the manifest, and the first call loads the library. `num_outputs` asks for optional
    outputs.
    """
    from lazyops.frameworks.jax.function import JaxFunction

    return JaxFunction(name, engine or "", num_outputs)
