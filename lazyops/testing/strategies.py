"""Hypothesis strategies for tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as array_strategies
from numpy.typing import DTypeLike

__all__ = ["elements", "random_tensors", "shapes", "tensors"]

Array = np.ndarray[Any, Any]
Shape = Sequence[int] | st.SearchStrategy[Sequence[int]]


def shapes(
    min_dims: int = 1, max_dims: int = 4, min_side: int = 1, max_side: int = 5
) -> st.SearchStrategy[tuple[int, ...]]:
    """Tuples of sizes. Use `min_dims=0` for scalars and `min_side=0` for empty tensors."""
    sides = st.integers(min_side, max_side)
    return st.lists(sides, min_size=min_dims, max_size=max_dims).map(tuple)


def elements(
    dtype: DTypeLike = np.float32, low: float | None = None, high: float | None = None
) -> st.SearchStrategy[Any]:
    """Values of a dtype from low to high: by default -1 to 1 for floats, and any integer."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return st.booleans()
    if dtype.kind == "O":
        return st.binary(max_size=8)
    low, high = _bounds(dtype, low, high)
    if dtype.kind == "f":
        return floats_of(dtype, low, high)
    return st.integers(int(low), int(high))


def floats_of(
    dtype: DTypeLike, low: float | None, high: float | None, **options: Any
) -> st.SearchStrategy[float]:
    """Hypothesis refuses bounds, such as 0.1, that a narrow type cannot hold: round them."""
    dtype = np.dtype(dtype)
    low, high = (None if bound is None else float(np.array(bound, dtype)) for bound in (low, high))
    options["width"] = 8 * dtype.itemsize
    return st.floats(low, high, **options)


def tensors(
    shape: Shape | None = None,
    dtype: DTypeLike = np.float32,
    values: st.SearchStrategy[Any] | None = None,
    *,
    unique: bool = False,
) -> st.SearchStrategy[Array]:
    """Arrays that are rich in zeros, ties and bounds, and that shrink element by element."""
    if values is None:
        values = elements(dtype)
    return array_strategies.arrays(dtype, _as_strategy(shape), elements=values, unique=unique)


def random_tensors(
    shape: Shape | None = None,
    dtype: DTypeLike = np.float32,
    low: float | None = None,
    high: float | None = None,
) -> st.SearchStrategy[Array]:
    """Arrays of uniform noise from a drawn seed: quick at any size, and mixed-up axes show."""
    dtype = np.dtype(dtype)
    least, most = _bounds(dtype, low, high)

    def fill(sizes: tuple[int, ...], seed: int) -> Array:
        random = np.random.default_rng(seed)
        if dtype.kind == "f":
            return random.uniform(least, most, sizes).astype(dtype)
        return np.asarray(random.integers(least, most, sizes, dtype, endpoint=True))

    return st.builds(fill, _as_strategy(shape), st.integers(0, 2**32 - 1))


def _as_strategy(shape: Shape | None) -> st.SearchStrategy[tuple[int, ...]]:
    if shape is None:
        return shapes()
    drawn = shape if isinstance(shape, st.SearchStrategy) else st.just(shape)
    return drawn.map(lambda sizes: tuple(map(int, sizes)))


def _bounds(dtype: np.dtype[Any], low: float | None, high: float | None) -> tuple[Any, Any]:
    if dtype.kind in "iu":
        least, most = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    elif dtype.kind in "fb":
        least, most = (-1 if dtype.kind == "f" else 0), 1
    else:
        raise ValueError(f"there is no range of values for the dtype {dtype}")
    return least if low is None else low, most if high is None else high
