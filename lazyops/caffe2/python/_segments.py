"""Hypothesis strategies that divide a tensor's rows into segments."""

from __future__ import annotations

from typing import Any

import numpy as np
from hypothesis import strategies as st

from lazyops.testing.strategies import Array, tensors


def segment_ids(size: int, is_sorted: bool) -> st.SearchStrategy[Array]:
    """A segment for each row. Sorted ones start at 0 and skip none."""
    if not is_sorted:
        return tensors([size], np.int32, st.integers(0, 2 * size))
    starts_anew = tensors([size], np.int32, st.integers(0, 1))
    return starts_anew.map(lambda starts: np.cumsum(starts, dtype=np.int32) - starts[:1])


def lengths(
    size: int, min_segments: int | None = None, max_segments: int | None = None, **_: Any
) -> st.SearchStrategy[Array]:
    """The lengths of segments, empty ones too, that add up to `size`."""
    most = size if max_segments is None else max_segments
    if size == 0 and not most:
        return st.just(np.empty(0, np.int32))
    fewest = max(min_segments or 0, 1)
    cuts = st.lists(st.integers(0, size), min_size=fewest - 1, max_size=max(most, fewest) - 1)
    return cuts.map(lambda inner: np.diff([0, *sorted(inner), size]).astype(np.int32))
