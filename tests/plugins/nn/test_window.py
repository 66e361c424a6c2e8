import numpy as np
import pytest

from lazyops import ops
from lazyops.errors import OpError
from support.layers import ones

VALID, SAME, CAFFE_POOLING = 1, 2, 3


# The means of 1, 2, 3 and so on, as Caffe2 gives them.
@pytest.mark.parametrize(
    ("mode", "size", "kernel", "stride", "pad", "expected"),
    [
        (VALID, 6, 3, 2, 0, [2, 4]),
        (SAME, 6, 3, 2, 0, [2, 4, 5.5]),
        (SAME, 7, 3, 2, 0, [1.5, 3, 5, 6.5]),
        (SAME, 6, 1, 3, 0, [2, 5]),
        (CAFFE_POOLING, 6, 3, 2, 0, [2, 4, 5.5]),
        (CAFFE_POOLING, 6, 3, 2, 1, [1.5, 3, 5, 6]),
        (CAFFE_POOLING, 5, 2, 2, 1, [1, 2.5, 4.5]),
        (CAFFE_POOLING, 4, 3, 3, 2, [1, 3]),
        (CAFFE_POOLING, 2, 3, 2, 0, [1.5]),
    ],
)
def test_legacy_padding(mode, size, kernel, stride, pad, expected):
    x = np.arange(1, size + 1, dtype=np.float32).reshape(1, 1, size)
    y = ops.AveragePool(x, kernel=kernel, stride=stride, pad=pad, legacy_pad=mode)
    assert y[0, 0].tolist() == expected


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_same_padding_centres_a_strided_convolution(dtype):
    x = np.arange(6, dtype=dtype).reshape(1, 1, 6)
    assert ops.Conv(x, ones(1, 1, 1, dtype=dtype), stride=3, legacy_pad=SAME).tolist() == [[[1, 4]]]


def test_attributes_by_axis_mean_the_same_as_lists():
    random = np.random.default_rng(0)
    x, w = random.random((1, 1, 9, 11)), random.random((1, 1, 2, 3))
    by_axis = {"kernel_h": 2, "kernel_w": 3, "stride_h": 1, "stride_w": 2}
    by_axis |= {"dilation_h": 2, "dilation_w": 1, "pad_t": 0, "pad_l": 1, "pad_b": 2, "pad_r": 3}
    lists = {"kernels": [2, 3], "strides": [1, 2], "dilations": [2, 1], "pads": [0, 1, 2, 3]}
    np.testing.assert_array_equal(ops.Conv(x, w, **by_axis), ops.Conv(x, w, **lists))


def test_a_list_wins_over_a_value_and_that_over_single_axes():
    x = ones(1, 1, 9, 9)
    assert ops.MaxPool(x, kernels=[3, 4], kernel=2).shape == (1, 1, 7, 6)
    assert ops.MaxPool(x, kernel=2, kernel_h=3, kernel_w=4).shape == (1, 1, 8, 8)


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"stride": 0}, "stride must be from 1"),
        ({"strides": [1, 2**40]}, "stride must be from 1"),
        ({"pad": -1}, "pad must be from 0"),
        ({"kernel": 0}, "kernel must be from 1"),
        ({"kernel": 6}, r"kernel of 6 .* does not fit spatial axis 0 of x \[1, 1, 5, 5\]"),
        ({"pads": [1, 1]}, r"need 4 values of pad, got \[1, 1\]"),
        ({"strides": [1] * 40}, "strides has too many values"),
        ({"stride_h": 2}, "give stride_w too"),
        ({"legacy_pad": 4}, "legacy_pad must be 0"),
        ({"legacy_pad": SAME, "pad": 1}, "pad cannot be given"),
        ({"order": "CHWN"}, "order must be NCHW or NHWC"),
    ],
)
def test_bad_attributes(attributes, message):
    with pytest.raises(OpError, match=message):
        ops.MaxPool(ones(1, 1, 5, 5), **{"kernel": 2} | attributes)


@pytest.mark.parametrize("ndim", [0, 2, 6])
def test_too_few_or_too_many_axes(ndim):
    with pytest.raises(OpError, match="1 to 3 spatial axes"):
        ops.MaxPool(ones(*[1] * ndim), kernel=1)
