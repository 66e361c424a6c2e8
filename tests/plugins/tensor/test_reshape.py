import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lazyops
from lazyops import OpError, ops
from lazyops.graph import make_operator
from lazyops.testing import OpCall, check_gradients
from support.arrays import MOVABLE, arrays, assert_same, noise


@given(arrays(MOVABLE))
def test_copies(x):
    for y in [ops.Copy(x), ops.StopGradient(x), ops.CopyOnDeviceLike(x, noise(1))]:
        assert_same(y, x)
        assert not np.shares_memory(x, y)


def test_bytes_are_copied_as_bytes_and_reshaped_as_strings():
    assert ops.Copy(b"a\0b") == b"a\0b"
    assert ops.FlattenToVec(b"a\0b").tolist() == [b"a\0b"]


@given(arrays(MOVABLE), st.data())
def test_new_shapes_match_numpy(x, data):
    reverse = x.shape[::-1]
    assert_same(ops.Reshape(x, shape=reverse), x.reshape(reverse))
    assert_same(ops.ResizeLike(x, noise(reverse)), x.reshape(reverse))
    assert_same(ops.FlattenToVec(x), x.ravel())
    axis = data.draw(st.integers(-x.ndim, x.ndim))
    matrix = [int(np.prod(part)) for part in (x.shape[:axis], x.shape[axis:])]
    assert_same(ops.Flatten(x, axis=axis), x.reshape(matrix))
    dims = data.draw(st.lists(st.integers(0, x.ndim + 1), min_size=2, max_size=2, unique=True))
    assert_same(ops.ExpandDims(x, dims=dims + dims), np.expand_dims(x, dims))
    assert_same(ops.Squeeze(np.expand_dims(x, dims), dims=dims), x)


@pytest.mark.parametrize(
    ("old", "wanted", "new"),
    [
        ((4, 3, 2), (-1, 0), (8, 3)),
        ((4, 3, 2), (0, -1), (4, 6)),
        ((1,), (), ()),
        ((3, 0), (0, 4), (0, 4)),
        ((3, 0), (5, -1), (5, 0)),
        ((3, 0), (0, -1), (0, 0)),
    ],
)
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_reshape_fills_in_sizes(old, wanted, new, dtype):
    y, old_shape = ops.Reshape(noise(old), np.array(wanted, dtype), num_outputs=2)
    assert y.shape == new
    assert_same(old_shape, np.array(old, dtype))


def test_a_large_tensor_is_reshaped_in_place():
    x = noise((600, 501))
    y, _ = OpCall(make_operator("Reshape", ["x"], ["x", "old"], shape=[501, -1]), x).run()
    assert_same(y, x.reshape(501, -1))


@given(arrays(MOVABLE))
def test_reports_on_shapes(x):
    assert_same(ops.Shape(x), np.int64(x.shape))
    assert_same(ops.Size(x), np.int64(x.size))
    assert_same(ops.IsEmpty(x), x.size == 0)
    if x.ndim:
        assert_same(ops.Shape(x, axes=[-1, 0]), np.int64([x.shape[-1], x.shape[0]]))


@pytest.mark.parametrize(
    ("name", "more", "attributes"),
    [
        ("Copy", [], {}),
        ("CopyOnDeviceLike", [noise(1)], {}),
        ("Reshape", [], {"shape": [3, -1]}),
        ("Reshape", [np.int32([6])], {"num_outputs": 2}),
        ("ResizeLike", [noise((3, 2))], {}),
        ("Flatten", [], {"axis": 2}),
        ("FlattenToVec", [], {}),
        ("Squeeze", [], {"dims": [1]}),
        ("ExpandDims", [], {"dims": [0, 4]}),
    ],
)
def test_gradients(name, more, attributes):
    check_gradients(OpCall(name, noise((2, 1, 3)), *more, **attributes))


def test_stop_gradient_stops_it():
    assert list(OpCall("StopGradient", noise(2)).gradients({0: noise(2)})) == [None]


@pytest.mark.parametrize(
    ("name", "attributes", "message"),
    [
        ("Reshape", {"shape": [4, -1]}, r"cannot reshape \[2, 3\] to \[4, -1\]"),
        ("Reshape", {"shape": [-2, -3]}, "cannot reshape"),
        ("Reshape", {"shape": [2**62, 4, -1]}, "cannot reshape"),
        ("Reshape", {"shape": [-1, -1]}, "more than one -1"),
        ("Reshape", {}, "give shape"),
        ("Flatten", {"axis": 3}, "axis 3 is out of range"),
        ("Squeeze", {"dims": [0]}, r"size 1, but x has shape \[2, 3\]"),
        ("Squeeze", {"dims": [2]}, r"dims \[2\]"),
        ("ExpandDims", {"dims": [3]}, r"dims \[3\] are out of range"),
    ],
)
def test_errors_say_what_was_given(name, attributes, message):
    with pytest.raises(OpError, match=message):
        lazyops.lookup(name)(noise((2, 3)), **attributes)
