import os

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lazyops
from lazyops import OpError, ops
from lazyops.testing import OpCall, check_gradients
from lazyops.testing.strategies import shapes
from support import run_python
from support.arrays import FLOATS, NUMBERS, arrays, assert_same, noise

REDUCTIONS = {"ReduceSum": np.sum, "ReduceMean": np.mean, "ReduceMax": np.max, "ReduceMin": np.min}
ENDS = ["ReduceFrontSum", "ReduceFrontMean", "ReduceBackSum", "ReduceBackMean"]


@pytest.mark.parametrize("name", REDUCTIONS)
@given(st.data(), st.booleans())
def test_reductions_match_numpy(name, data, keepdims):
    x = data.draw(arrays(FLOATS if name == "ReduceMean" else NUMBERS, shapes(max_dims=5)))
    axes = data.draw(st.lists(st.integers(-x.ndim, x.ndim - 1)))
    distinct = tuple({axis % x.ndim for axis in axes}) or None
    call = OpCall(name, x, axes=axes, keepdims=keepdims)
    expected = REDUCTIONS[name](x, axis=distinct, keepdims=keepdims).astype(x.dtype)
    assert_same(call.run()[0], expected, atol=1e-4)
    if x.dtype == np.float64:
        check_gradients(call, max_elements=12)


@pytest.mark.parametrize("name", REDUCTIONS)
@pytest.mark.parametrize("axes", [[0], [1], [2], [0, 2], [1, 2], [0, 1, 2]])
def test_large_reductions(name, axes):
    x = noise((5, 9, 4099))
    expected = REDUCTIONS[name](x.astype(np.float64), axis=tuple(axes), keepdims=True)
    assert_same(lazyops.lookup(name)(x, axes=axes), expected.astype(np.float32), 1e-6, 1e-4)


@pytest.mark.parametrize("shape", [(3_000_000,), (1_000_000, 2)])
def test_long_sums_stay_accurate(shape):
    x = np.full(shape, 0.1, np.float32)
    np.testing.assert_allclose(ops.ReduceSum(x, axes=[0]), 0.1 * shape[0], rtol=2e-7)


def test_sums_do_not_depend_on_the_number_of_threads():
    program = """
        import numpy as np
        from lazyops import ops
        x = np.random.default_rng(0).standard_normal((700, 701))
        sums = [ops.SumSqrElements(x), ops.SumElements(x), ops.ReduceSum(x, axes=[0])]
        print([total.tobytes() for total in sums])
    """
    one, three = (run_python(program, env={**os.environ, "OMP_NUM_THREADS": n}) for n in "13")
    assert one == three


@pytest.mark.parametrize("position", [0, 17, 39])
@pytest.mark.parametrize("name", ["ReduceMax", "ReduceMin"])
def test_extremes_keep_nan_and_infinity(name, position):
    x = np.full((40, 2), -np.inf if name == "ReduceMax" else np.inf, np.float32)
    x[position, 0] = np.nan
    for array, axis in [(x, 0), (x.T, 1)]:
        y = lazyops.lookup(name)(array, axes=[axis], keepdims=False)
        assert_same(y, REDUCTIONS[name](array, axis=axis))


@pytest.mark.parametrize(
    ("name", "value"),
    [("ReduceSum", 0), ("ReduceMean", 0), ("ReduceMax", np.finfo(np.float32).min)],
)
def test_reductions_of_nothing(name, value):
    call = OpCall(name, noise((0, 2)), axes=[0])
    assert_same(call.run()[0], np.full((1, 2), value, np.float32))
    assert call.gradients({0: noise((1, 2))})[0].shape == (0, 2)


@pytest.mark.parametrize("name", ENDS)
@given(arrays(FLOATS, shapes(min_dims=0)), st.data(), st.booleans())
def test_reductions_of_the_first_or_last_axes(name, x, data, with_lengths):
    count = data.draw(st.integers(0, x.ndim))
    shape = x.shape[count:] if "Front" in name else x.shape[: x.ndim - count]
    size = int(np.prod(shape))
    sequences = x.reshape(-1, size).T if "Front" in name else x.reshape(size, -1)
    lengths = np.random.default_rng(0).integers(1, sequences.shape[1] + 1, size, np.int32)
    if with_lengths:
        sequences = [row[:length] for row, length in zip(sequences, lengths, strict=True)]
    call = OpCall(name, x, *[lengths] * with_lengths, num_reduce_dim=count)
    expected = [row.sum() if "Sum" in name else row.mean() for row in sequences]
    assert_same(call.run()[0], np.reshape(expected, shape), atol=1e-4)
    check_gradients(call, max_elements=8)


def test_the_gradient_of_reduce_front_sum_takes_a_shape_for_x():
    dy = noise(3)
    assert_same(ops.ReduceFrontSumGradient(dy, np.int64([2, 3])), np.stack([dy, dy]))


@pytest.mark.parametrize(("name", "power"), [("SumElements", 1), ("SumSqrElements", 2)])
@given(arrays(FLOATS), st.booleans())
def test_sums_of_all_elements(name, power, x, average):
    call = OpCall(name, x, average=average)
    expected = np.sum(x**power) / (max(x.size, 1) if average else 1)
    assert_same(call.run()[0], expected, 1e-5, 1e-4)
    if x.dtype == np.float64:
        check_gradients(call, max_elements=8)


@given(arrays(FLOATS, shapes(min_side=0)))
def test_dot_product(a):
    b = noise(a.shape, a.dtype.type, seed=100)
    assert_same(ops.DotProduct(a, b), (a * b).sum(tuple(range(1, a.ndim))), atol=1e-4)
    check_gradients(OpCall("DotProduct", a, b), max_elements=8)


def test_errors_say_what_was_given():
    with pytest.raises(OpError, match=r"axis 2 is out of range for shape \[2, 3\]"):
        ops.ReduceSum(noise((2, 3)), axes=[2])
    with pytest.raises(OpError, match=r"lengths\[1\] is 3, outside \[0, 2\]"):
        ops.ReduceFrontSum(noise((2, 3)), np.int32([1, 3, 1]))
    with pytest.raises(OpError, match="must be float32 or float64, got int32"):
        ops.ReduceMean(np.int32([1, 2]))
