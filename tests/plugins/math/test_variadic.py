import functools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lazyops
from lazyops import OpError, ops
from lazyops.graph import make_operator
from lazyops.testing import OpCall, check_gradients
from support.arrays import FLOATS, NUMBERS, arrays, assert_same, noise

FOLDS = {"Sum": np.add, "Max": np.maximum, "Min": np.minimum}


def alike(x, count):
    return [noise(x.shape, x.dtype.type, seed) for seed in range(count)]


@pytest.mark.parametrize("name", FOLDS)
@given(arrays(NUMBERS), st.integers(1, 4))
def test_folds_match_numpy(name, x, count):
    inputs = alike(x, count)
    assert_same(lazyops.lookup(name)(*inputs), functools.reduce(FOLDS[name], inputs))
    if x.dtype.kind == "f":
        check_gradients(OpCall(name, *inputs), max_elements=6)


@pytest.mark.parametrize("name", ["Max", "Min"])
def test_nan_wins_from_either_side(name):
    a, b = np.float32([np.nan, 1] * 20), np.float32([1, np.nan] * 20)
    assert np.isnan(lazyops.lookup(name)(a, b)).all()


@given(arrays(FLOATS), st.integers(1, 4), st.booleans())
def test_weighted_sum(x, count, grad_on_w):
    pairs = [(term, noise(1, seed=seed)) for seed, term in enumerate(alike(x, count))]
    inputs = [array for pair in pairs for array in pair]
    call = OpCall("WeightedSum", *inputs, grad_on_w=grad_on_w)
    assert_same(call.run()[0], sum(term * w[0] for term, w in pairs), atol=1e-5)
    check_gradients(call, inputs=range(0, 2 * count, 1 if grad_on_w else 2), max_elements=4)


@pytest.mark.parametrize("output", "abc")
@pytest.mark.parametrize("size", [1, 200_001])
def test_the_output_may_be_any_input(output, size):
    a, b, c = alike(noise(size), 3)
    total = make_operator("Sum", ["a", "b", "c"], [output])
    assert_same(OpCall(total, a, b, c).run()[0], a + b + c)
    u, v, w = np.float32([[2], [3], [-1]])
    weighted = make_operator("WeightedSum", ["a", "u", "b", "v", "c", "w"], [output])
    assert_same(OpCall(weighted, a, u, b, v, c, w).run()[0], u * a + v * b + w * c)


def test_errors_name_the_input():
    with pytest.raises(OpError, match=r"input 2 is float32 \[3\], but input 0 is float32 \[2\]"):
        ops.Sum(noise(2), noise(2), noise(3))
    with pytest.raises(OpError, match=r"input 1 is a weight .* got float32 \[2\]"):
        ops.WeightedSum(noise(2), noise(2))
    with pytest.raises(OpError, match="got 3 inputs"):
        ops.WeightedSum(noise(2), noise(1), noise(2))
