"""Sliding windows in NumPy, as the reference for convolution and pooling."""

import numpy as np
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view


def windows(x, kernels, strides, pads, dilations=None, fill=0.0):
    """A view of shape (batch, channels, *outputs, *kernels)."""
    count = len(kernels)
    dilations = dilations or [1] * count
    sides = [(0, 0), (0, 0), *zip(pads[:count], pads[count:], strict=True)]
    extents = [d * (k - 1) + 1 for k, d in zip(kernels, dilations, strict=True)]
    padded = np.pad(x, sides, constant_values=fill)
    view = sliding_window_view(padded, extents, axis=tuple(range(2, 2 + count)))
    return view[(..., *(slice(None, None, step) for step in [*strides, *dilations]))]


@st.composite
def window_settings(draw, for_pooling=False):
    """The spatial shape of an input, and the attributes of a window that fits it."""
    count = draw(st.integers(1, 3))
    shape, kernels, strides, dilations, starts, ends = [], [], [], [], [], []
    for axis in range(count):
        kernels.append(draw(st.integers(1, 4)))
        strides.append(draw(st.integers(1, 3)))
        dilations.append(1 if for_pooling else draw(st.integers(1, 2)))
        for side in (starts, ends):
            side.append(draw(st.integers(0, kernels[-1] - 1 if for_pooling else 3)))
        least = max(1, dilations[-1] * (kernels[-1] - 1) + 1 - starts[-1] - ends[-1])
        # Only a wide last axis reaches the vectorised loops.
        shape.append(
            least + draw(st.sampled_from([0, 1, 4, 20, 33][: 3 + 2 * (axis == count - 1)]))
        )
    attributes = {"kernels": kernels, "strides": strides, "pads": starts + ends}
    return tuple(shape), attributes if for_pooling else {**attributes, "dilations": dilations}
