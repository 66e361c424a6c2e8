import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lazyops import ops
from lazyops.errors import OpError
from lazyops.testing.strategies import shapes
from support.layers import NOISE, ORDERS, check_layer, in_order, ones
from support.windows import window_settings, windows

# Each reduces windows whose padding is NaN.
POOLS = [
    ("MaxPool", {}, np.nanmax),
    ("AveragePool", {}, np.nanmean),
    ("AveragePool", {"count_include_pad": True}, lambda x, axes: np.nan_to_num(x).mean(axes)),
    ("LpPool", {"p": 3.0}, lambda x, axes: np.cbrt(np.nansum(np.abs(x) ** 3, axes))),
]


def check_pool(name, x, order, reduce, window, attributes):
    def reference(x):
        patches = windows(np.moveaxis(x, -1, 1) if order == "NHWC" else x, **window, fill=np.nan)
        return in_order(reduce(patches, tuple(range(x.ndim, patches.ndim))), order)

    check_layer(name, [in_order(x, order)], reference, half=True, order=order, **attributes)


@pytest.mark.parametrize(("name", "attributes", "reduce"), POOLS)
@given(NOISE, window_settings(for_pooling=True), shapes(2, 2, 0, 3), ORDERS, st.booleans())
def test_pool(name, attributes, reduce, noise, window, leading, order, aliased):
    shape, window = window
    if aliased and name != "LpPool":
        name += f"{len(shape)}D"
    check_pool(name, noise(leading + shape), order, reduce, window, window | attributes)


@pytest.mark.parametrize(("name", "attributes", "reduce"), POOLS)
@settings(max_examples=8)
@given(NOISE, shapes(3, 5), ORDERS)
def test_global_pooling(name, attributes, reduce, noise, shape, order):
    count = len(shape) - 2
    window = {"kernels": shape[2:], "strides": [1] * count, "pads": [0] * 2 * count}
    check_pool(name, noise(shape), order, reduce, window, {"global_pooling": True} | attributes)


@pytest.mark.parametrize(("name", "attributes", "reduce"), POOLS[:2])
def test_planes_shared_among_threads(name, attributes, reduce):
    x = np.random.default_rng(0).standard_normal((2, 9, 50, 50))
    window = {"kernels": [3, 3], "strides": [2, 2], "pads": [1] * 4}
    check_pool(name, x, "NHWC", reduce, window, window | attributes)


@pytest.mark.parametrize("width", [5, 40])
def test_the_largest_of_nan_and_infinities(width):
    x = np.resize(np.float32([1, np.nan, 0, -np.inf, -np.inf]), (1, 1, width))
    np.testing.assert_array_equal(ops.MaxPool(x, kernel=2), np.maximum(x[..., 1:], x[..., :-1]))


def test_each_tie_gets_the_whole_gradient():
    x_grad = ops.MaxPoolGradient(ones(1, 1, 3), ones(1, 1, 2), np.float32([[[1, 2]]]), kernel=2)
    assert x_grad.tolist() == [[[1, 3, 2]]]


def test_a_vast_window_takes_no_time():
    size = 2**31 - 1
    y = ops.AveragePool(ones(1, 1, 2, 2, 2), kernel=size, pads=[size - 1] * 3 + [0] * 3)
    np.testing.assert_array_equal(y, ones(1, 1, 2, 2, 2))


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({}, "needs kernel, or global_pooling"),
        ({"kernel": 2, "pad": 2}, "would hold only padding"),
        ({"kernel": 1, "stride": 3, "legacy_pad": 3}, "would hold only padding"),
        ({"kernel": 2, "dilation": 2}, "does not support dilation"),
        ({"global_pooling": True, "stride": 2}, "takes no stride"),
    ],
)
def test_bad_attributes(attributes, message):
    with pytest.raises(OpError, match=message):
        ops.MaxPool(ones(1, 1, 5, 5), **attributes)


def test_bad_input():
    with pytest.raises(OpError, match="would hold only padding"):
        ops.AveragePool(ones(1, 1, 0), global_pooling=True)
    with pytest.raises(OpError, match=r"y must have shape \[1, 1, 2\]"):
        ops.MaxPoolGradient(ones(1, 1, 3), ones(1, 1, 3), ones(1, 1, 2), kernel=2)
    with pytest.raises(OpError, match="p must be finite and above 0"):
        ops.LpPool(ones(1, 1, 3), kernel=2, p=0.0)
