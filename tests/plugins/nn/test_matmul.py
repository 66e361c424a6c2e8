import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

from lazyops import ops
from lazyops.errors import OpError
from lazyops.testing.strategies import shapes
from support.layers import NOISE, check_layer, ones

SIDES = shapes(1, 2, min_side=0, max_side=4)
SIZES = shapes(3, 3, min_side=0, max_side=5)
TRANSPOSES = list(itertools.product([False, True], repeat=2))


def flip(array, transposed):
    return array.swapaxes(-1, -2) if transposed and array.ndim > 1 else array


@given(NOISE, SIDES, SIDES, SIDES, st.sampled_from(TRANSPOSES))
def test_matmul(noise, rows, depth, columns, transposes):
    trans_a, trans_b = transposes
    a_parts = (depth, rows) if trans_a else (rows, depth)
    b_parts = (columns, depth) if trans_b else (depth, columns)

    def reference(a, b):
        a, b = a.reshape([*map(math.prod, a_parts)]), b.reshape([*map(math.prod, b_parts)])
        return flip(a, trans_a) @ flip(b, trans_b)

    check_layer(
        "MatMul",
        [noise(sum(a_parts, ())), noise(sum(b_parts, ()))],
        reference,
        trans_a=trans_a,
        trans_b=trans_b,
        axis_a=len(a_parts[0]),
        axis_b=-len(b_parts[1]),
    )


@pytest.mark.parametrize(("trans_a", "trans_b"), TRANSPOSES)
def test_every_edge_of_a_tile_and_a_block(trans_a, trans_b):
    random = np.random.default_rng(0)
    edges = itertools.product(range(1, 15), range(1, 35), [1, 7, 8, 13])
    large = [(100, 1000, 70), (700, 20, 800), (97, 131, 385), (5, 6, 2500), (300, 1, 300)]
    for m, n, k in [*edges, *large]:
        # Small integers make every order of summation exact.
        a, b = (random.integers(-4, 5, shape).astype(np.float32) for shape in [(m, k), (k, n)])
        y = ops.MatMul(flip(a, trans_a), flip(b, trans_b), trans_a=trans_a, trans_b=trans_b)
        assert np.array_equal(y, a @ b), (m, n, k)


@pytest.mark.parametrize("trans_b", [False, True])
@pytest.mark.parametrize("rows", [2, 9])
def test_a_nan_reaches_only_its_own_row_and_column(rows, trans_b):
    a, b = ones(rows, 11), ones(11, 19)
    a[1, 0] = b[0, 17] = np.nan
    y = ops.MatMul(a, flip(b, trans_b), trans_b=trans_b)
    np.testing.assert_array_equal(y, (a[:, :, None] * b).sum(axis=1))


def check_batches(noise, a_shape, b_shape, transposes, broadcast):
    trans_a, trans_b = transposes
    check_layer(
        "BatchMatMul",
        [flip(noise(a_shape), trans_a), flip(noise(b_shape), trans_b)],
        lambda a, b: np.atleast_1d(flip(a, trans_a) @ flip(b, trans_b)),
        trans_a=trans_a,
        trans_b=trans_b,
        broadcast=broadcast,
    )


@given(NOISE, shapes(0, 2, min_side=0, max_side=3), SIZES, st.sampled_from(TRANSPOSES))
def test_batch_matmul(noise, batch, sizes, transposes):
    m, n, k = sizes
    check_batches(noise, (*batch, m, k), (*batch, k, n), transposes, broadcast=False)


@given(
    NOISE,
    mutually_broadcastable_shapes(signature=np.matmul.signature, max_dims=3, max_side=4),
    st.sampled_from(TRANSPOSES),
)
def test_batch_matmul_broadcasts_as_numpy_does(noise, pair, transposes):
    check_batches(noise, *pair.input_shapes, transposes, broadcast=True)


@pytest.mark.parametrize(
    ("name", "inputs", "attributes", "message"),
    [
        ("MatMul", [ones(2, 3), ones(4, 2)], {}, "a has 3 columns but b has 4 rows"),
        ("MatMul", [ones(2, 3), ones(3, 2)], {"trans_a": 1}, "a transposed has 2 columns"),
        ("MatMul", [ones(2, 3), ones(3, 4), ones(5)], {}, r"cannot take the shape \[5\]"),
        ("MatMul", [ones(2**40, 0), ones(0, 2**40)], {}, "MatMul"),
        ("BatchMatMul", [ones(), ones(2)], {}, "a must have at least one axis"),
        ("BatchMatMul", [ones(2, 3, 4), ones(4, 5)], {}, "needs broadcast=1"),
        ("BatchMatMul", [ones(2, 3, 4), ones(3, 4, 5)], {"broadcast": 1}, "do not match"),
        ("BatchMatMulGradient", [ones(2, 3), ones(3, 4), ones(8)], {}, "y_grad must have shape"),
    ],
)
def test_bad_input(name, inputs, attributes, message):
    with pytest.raises(OpError, match=message):
        getattr(ops, name)(*inputs, **attributes)
