import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lazyops import ops
from lazyops.errors import OpError
from lazyops.testing import OpCall
from support.layers import NOISE, ORDERS, check_layer, in_order, ones
from support.windows import window_settings, windows


def convolve(x, w, b=None, *, group=1, **window):
    patches = windows(x, **window)
    taps = range(-len(window["kernels"]), 0)
    parts = [
        np.tensordot(part, filters, ([1, *taps], [1, *taps]))
        for part, filters in zip(np.split(patches, group, 1), np.split(w, group), strict=True)
    ]
    return np.moveaxis(np.concatenate(parts, axis=-1) + (0 if b is None else b), -1, 1)


def check_conv(name, inputs, order, **attributes):
    def reference(x, w, *bias):
        if order == "NHWC":
            x, w = np.moveaxis(x, -1, 1), np.moveaxis(w, -1, 1)
        return in_order(convolve(x, w, *bias, **attributes), order)

    x, w, *bias = inputs
    inputs = [in_order(x, order), in_order(w, order), *bias]
    check_layer(name, inputs, reference, half=True, order=order, **attributes)


@settings(max_examples=100)
@given(
    NOISE,
    window_settings(),
    st.sampled_from([1, 2, 0]),
    st.tuples(st.integers(1, 3), st.integers(1, 3), st.integers(1, 7)),
    st.booleans(),
    ORDERS,
)
def test_conv(noise, window, batch, widths, biased, order):
    (shape, attributes), (group, channels, filters) = window, widths
    inputs = [
        noise((batch, group * channels, *shape)),
        noise((group * filters, channels, *attributes["kernels"])),
        noise(group * filters),
    ]
    name = "Conv" if biased else f"Conv{len(shape)}D"
    check_conv(name, inputs[: 2 + biased], order, group=group, **attributes)


@pytest.mark.parametrize(
    ("x_shape", "filters", "kernel", "stride", "pad", "group"),
    [
        pytest.param((2, 100, 14, 14), 20, 3, 1, 1, 1, id="deeper than a block"),
        pytest.param((1, 3, 70, 70), 16, 7, 2, 3, 1, id="wider than a block"),
        pytest.param((1, 64, 5, 5), 151, 3, 1, 1, 1, id="filters shared out"),
        pytest.param((2, 101, 12, 12), 101, 3, 1, 1, 101, id="depthwise"),
        pytest.param((1, 96, 9, 9), 8, 3, 2, 0, 2, id="deep groups"),
        pytest.param((1, 2, 26, 26), 3, 21, 1, 0, 1, id="more taps than a block"),
        pytest.param((2, 40, 17, 17), 30, 1, 1, 0, 2, id="pointwise"),
        pytest.param((1, 40, 28, 28), 30, 1, 2, 0, 1, id="strided pointwise"),
        pytest.param((1, 0, 3, 3), 2, 3, 1, 1, 1, id="no channels"),
        pytest.param((1, 2, 0, 3), 2, 1, 1, 1, 1, id="only padding"),
    ],
)
def test_each_way_of_blocking(x_shape, filters, kernel, stride, pad, group):
    noise = np.random.default_rng(0).standard_normal
    inputs = [noise(x_shape), noise((filters, x_shape[1] // group, kernel, kernel)), noise(filters)]
    window = {"kernels": [kernel] * 2, "strides": [stride] * 2, "pads": [pad] * 4}
    check_conv("Conv", inputs, "NCHW", group=group, **window)


def test_a_nan_stays_within_its_windows():
    x = ones(1, 2, 12, 20)
    x[0, 1, 5, 0] = np.nan
    window = {"kernels": [3, 3], "strides": [1, 1], "pads": [1] * 4}
    np.testing.assert_array_equal(
        np.isnan(ops.Conv(x, ones(3, 2, 3, 3), **window)),
        np.isnan(convolve(x, ones(3, 2, 3, 3), **window)),
    )


@pytest.mark.parametrize("size", [10**6, 2**31 - 1])
def test_vast_padding_takes_no_memory(size):
    y = ops.Conv(ones(1, 1, 1, 1), ones(1, 1, 1, 1), pad=size, stride=size)
    assert y[0, 0].tolist() == [[0, 0, 0], [0, 1, 0], [0, 0, 0]]


def test_the_input_gradient_can_be_left_out():
    call = OpCall("Conv", ones(1, 1, 3), ones(1, 1, 2), no_gradient_to_input=True)
    x_grad, w_grad = call.gradients({0: ones(1, 1, 2)})
    assert x_grad is None
    assert w_grad.tolist() == [[[2, 2]]]


@pytest.mark.parametrize(
    ("rest", "attributes", "message"),
    [
        ([ones(2, 3, 3, 3)], {}, "x has 4 channels but w has 3"),
        ([ones(2, 4, 3)], {}, "same number of axes"),
        ([ones(2, 4, 3, 3)], {"kernel": 2}, r"kernel is \[2, 2\] but w has shape"),
        ([ones(2, 4, 3, 3)], {"dilation": 3}, "does not fit spatial axis 0"),
        ([ones(2, 4, 0, 3)], {}, "kernel must be from 1"),
        ([ones(3, 2, 3, 3)], {"group": 2}, "group=2 must divide"),
        ([ones(2, 4, 3, 3)], {"group": 0}, "group must be 1 or more"),
        ([ones(2, 4, 3, 3)], {"pad": 2**31 - 1}, "too large"),
        ([ones(2, 4, 3, 3), ones(3)], {}, "b must have one value for each filter"),
        ([ones(2, 4, 3, 3, dtype=float)], {}, "w must be float32"),
    ],
)
def test_bad_input(rest, attributes, message):
    with pytest.raises(OpError, match=message):
        ops.Conv(ones(1, 4, 5, 5), *rest, **attributes)


def test_bad_input_to_the_gradient():
    x, w = ones(1, 1, 3), ones(1, 1, 2)
    with pytest.raises(OpError, match=r"y_grad must have shape \[1, 1, 2\]"):
        ops.ConvGradient(x, w, x, num_outputs=3)
    with pytest.raises(OpError, match="but has 3 outputs"):
        ops.ConvGradient(x, w, w, no_bias=True, num_outputs=3)
