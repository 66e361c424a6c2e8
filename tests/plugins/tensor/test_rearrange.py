"""Transpose, Concat, Split and Slice."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lazyops
from lazyops import OpError, ops
from lazyops.testing import OpCall, check_gradients
from lazyops.testing.strategies import shapes
from support.arrays import MOVABLE, arrays, assert_same, noise

with_axes = arrays(MOVABLE, shapes(min_side=0))


@given(arrays(MOVABLE), st.data())
def test_transpose_matches_numpy(x, data):
    axes = data.draw(st.permutations(range(x.ndim)))
    assert_same(ops.Transpose(x), x.T)
    assert_same(ops.Transpose(x, axes=axes), x.transpose(axes))
    check_gradients(OpCall("Transpose", noise(x.shape), axes=axes), max_elements=8)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_every_transpose_of_a_large_tensor(dtype):
    x = noise((3, 37, 50, 33), dtype)
    for axes in itertools.permutations(range(4)):
        assert_same(ops.Transpose(x, axes=axes), x.transpose(axes))


@given(with_axes, st.data())
def test_split_and_concat_are_inverses(x, data):
    axis = data.draw(st.integers(-x.ndim, x.ndim - 1))
    cuts = sorted(data.draw(st.lists(st.integers(0, x.shape[axis]), min_size=1, max_size=3)))
    parts = np.split(x, cuts, axis)
    y, sizes = ops.Concat(*parts, axis=axis, num_outputs=2)
    assert_same(y, x)
    assert_same(sizes, np.int32([part.shape[axis] for part in parts]))
    by_input = ops.Split(x, sizes, axis=axis, num_outputs=len(parts))
    by_attribute = ops.Split(x, split=sizes.tolist(), axis=axis, num_outputs=len(parts))
    for actual, expected in zip(by_input + by_attribute, parts + parts, strict=True):
        assert_same(actual, expected)


@given(arrays(MOVABLE), st.data())
def test_add_axis_stacks_and_unstacks(x, data):
    axis = data.draw(st.integers(-x.ndim - 1, x.ndim))
    other = noise(x.shape, object if x.dtype == object else x.dtype.type, seed=100)
    y = ops.Concat(x, other, axis=axis, add_axis=True)
    assert_same(y, np.stack([x, other], axis))
    assert_same(ops.Split(y, axis=axis, add_axis=True, num_outputs=2)[1], other)


@pytest.mark.parametrize(("attributes", "axis"), [({}, 1), ({"order": "NHWC"}, 3)])
def test_the_default_axis_is_that_of_the_channels(attributes, axis):
    x = noise((8, 32, 40, 32))
    halves = ops.Split(x, num_outputs=2, **attributes)
    assert_same(halves[1], np.split(x, 2, axis)[1])
    assert_same(ops.Concat(*halves, **attributes), x)


@pytest.mark.parametrize("num_outputs", [1, 2])
def test_gradients_of_concat(num_outputs):
    a, b = noise((2, 1)), noise((2, 3))
    check_gradients(OpCall("Concat", a, b, num_outputs=num_outputs))
    check_gradients(OpCall("Concat", b, -b, axis=2, add_axis=True, num_outputs=num_outputs))


@pytest.mark.parametrize("outputs", [(0, 1), (1,)])
def test_gradients_of_split(outputs):
    check_gradients(OpCall("Split", noise((2, 4)), split=[1, 3], num_outputs=2), outputs=outputs)


@given(arrays(MOVABLE, shapes()), st.data(), st.booleans())
def test_slice_matches_numpy(x, data, as_inputs):
    sizes = x.shape[: data.draw(st.integers(1, x.ndim))]
    bounds = [sorted(data.draw(st.tuples(*[st.integers(0, size)] * 2))) for size in sizes]
    starts = [start for start, _ in bounds]
    ends = [end - size - 1 for (_, end), size in zip(bounds, sizes, strict=True)]
    inputs = [np.int32(starts), np.int64(ends)] if as_inputs else []
    attributes = {} if as_inputs else {"starts": starts, "ends": ends}
    assert_same(ops.Slice(x, *inputs, **attributes), x[tuple(slice(*pair) for pair in bounds)])
    check_gradients(OpCall("Slice", noise(x.shape), *inputs, **attributes), max_elements=12)


def test_slice_stops_at_the_end_of_an_axis():
    x = noise((700, 400))
    assert_same(ops.Slice(x, starts=[1, 3], ends=[2**62, -2]), x[1:, 3:-1])
    assert_same(ops.Slice(x, starts=[0, 3], ends=[-1, 4]), x[:, 3:4])


@pytest.mark.parametrize(
    ("name", "more", "attributes", "message"),
    [
        ("Transpose", [], {"axes": [0, 0]}, r"axes \[0, 0\] must list each axis once"),
        ("Transpose", [], {"axes": [0]}, "each of the 2 axes"),
        ("Concat", [noise((3, 3))], {}, r"input 1 \(float32 \[3, 3\]\) to input 0"),
        ("Concat", [], {"axis": 0, "order": "NCHW"}, "not both"),
        ("Concat", [], {"order": "NHWC"}, "axis 3 is out of range"),
        ("Split", [], {"num_outputs": 2}, "into 2 equal parts"),
        ("Split", [], {"split": [4, -1], "num_outputs": 2}, r"add up to 3, got \[4, -1\]"),
        ("Split", [], {"split": [1, 2]}, "2 sizes, but there are 1"),
        ("Slice", [], {"starts": [2], "ends": [1]}, "from 2 to 1"),
        ("Slice", [np.int32([0])], {}, "both starts and ends"),
    ],
)
def test_errors_say_what_was_given(name, more, attributes, message):
    with pytest.raises(OpError, match=message):
        lazyops.lookup(name)(noise((2, 3)), *more, **attributes)
