import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from lazyops import ops
from lazyops.errors import OpError
from lazyops.testing.strategies import shapes
from support.layers import NOISE, ORDERS, check_layer, in_order, ones


@pytest.mark.parametrize("beta", [0.75, 0.5])
@given(NOISE, shapes(2, 4, min_side=0, max_side=6), st.integers(1, 8), ORDERS, st.integers(1, 2))
@example(np.random.default_rng(0).standard_normal, (2, 9, 40, 30), 5, "NCHW", 1)
def test_lrn(beta, noise, shape, size, order, num_outputs):
    axis = -1 if order == "NHWC" else 1
    distance = np.arange(shape[1])[:, None] - np.arange(shape[1])
    is_near = (-((size - 1) // 2) <= distance) & (distance <= size // 2)

    def reference(x):
        squares = np.moveaxis(np.moveaxis(x**2, axis, -1) @ is_near, -1, axis)
        scale = 2 + 0.5 / size * squares
        return (x / scale**beta, scale)[:num_outputs]

    attributes = {"size": size, "alpha": 0.5, "beta": beta, "bias": 2.0, "order": order}
    x = in_order(noise(shape), order)
    check_layer("LRN", [x], reference, num_outputs=num_outputs, **attributes)


def test_bad_input():
    with pytest.raises(OpError, match="size must be from 1"):
        ops.LRN(ones(1, 2, 3), size=0)
    with pytest.raises(OpError, match="a channel axis"):
        ops.LRN(ones(3), size=3)
    with pytest.raises(OpError, match="y_grad must have shape"):
        ops.LRNGradient(ones(1, 2, 3), ones(1, 2, 3), ones(6), size=3)
