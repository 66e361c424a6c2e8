"""The first values of parameters."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lazyops.graph import BlobReference, Net


class Initializer:
    """A fill operator and its attributes, such as `Initializer("GaussianFill", std=0.1)`."""

    def __init__(self, operator: str, /, **attributes: Any) -> None:
        self.operator = operator
        self.attributes = attributes

    def __repr__(self) -> str:
        return f"Initializer({self.operator!r}, **{self.attributes!r})"


def xavier() -> Initializer:
    """Uniform within ±sqrt(3 / fan_in)."""
    return Initializer("XavierFill")


def he() -> Initializer:
    """Normal, with variance 2 / fan_out."""
    return Initializer("MSRAFill")


def constant(value: float) -> Initializer:
    return Initializer("ConstantFill", value=float(value))


def normal(std: float = 1.0, mean: float = 0.0) -> Initializer:
    return Initializer("GaussianFill", mean=float(mean), std=float(std))


def uniform(low: float, high: float) -> Initializer:
    return Initializer("UniformFill", min=float(low), max=float(high))


def given(values: ArrayLike) -> Initializer:
    """Exactly these values, which must have the parameter's shape."""
    array = np.asarray(values, np.float32)
    return Initializer("GivenTensorFill", shape=list(array.shape), values=array.ravel().tolist())


def add_fill(
    net: Net,
    blob: BlobReference,
    shape: Sequence[int],
    initializer: Initializer,
    *,
    half: bool = False,
    seed: int | None = None,
) -> BlobReference | None:
    """Add the operators that make a parameter. Returns the float32 master of a float16 one."""
    attributes = {"shape": list(shape), **initializer.attributes}
    if list(attributes["shape"]) != list(shape):
        raise ValueError(
            f"'{blob}' has shape {list(shape)}, but its initial values have {attributes['shape']}"
        )
    if seed is not None:
        attributes["random_seed"] = seed
    master = blob + "_fp32" if half else None
    net.add_op(initializer.operator, [], master or blob, **attributes)
    if master:
        net.FloatToHalf(master, blob)
    return master
