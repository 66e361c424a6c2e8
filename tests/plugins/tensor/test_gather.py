import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lazyops import OpError, ops
from lazyops.graph import GradientSlice
from lazyops.testing import OpCall, check_gradients
from lazyops.testing.strategies import shapes
from support.arrays import MOVABLE, NUMBERS, arrays, assert_same, noise

index_shapes = shapes(min_dims=0, max_dims=2, min_side=0)
index_dtypes = st.sampled_from([np.int32, np.int64])


def picks(size, shape, dtype=np.int64):
    return np.asarray(np.random.default_rng(0).integers(size, size=shape), dtype)


@given(arrays(MOVABLE, shapes()), index_shapes, index_dtypes, st.data())
def test_gather_matches_take(x, shape, dtype, data):
    axis = data.draw(st.integers(-x.ndim, x.ndim - 1))
    indices = picks(x.shape[axis], shape, dtype)
    expected = np.asarray(x.take(indices, axis), x.dtype)
    assert_same(ops.Gather(x, indices, axis=axis), expected)
    assert_same(ops.Gather(x, indices - x.shape[axis], axis=axis, wrap_indices=True), expected)
    call = OpCall("Gather", noise(x.shape), indices, axis=axis, dense_gradient=True)
    check_gradients(call, max_elements=8)


@pytest.mark.parametrize("shape", [(2, 3, 4, 2), (9, 31, 4, 301)])
def test_match_outer_gives_each_batch_its_own_indices(shape):
    x, indices = noise(shape, np.float64), picks(4, (*shape[:2], 5))
    call = OpCall("Gather", x, indices, axis=2, match_outer=True)
    assert_same(call.run()[0], np.take_along_axis(x, indices[..., None], 2))
    check_gradients(call, max_elements=6)


def test_the_gradient_on_axis_0_is_sparse():
    indices, dy = np.int32([2, 0, 2]), noise((3, 2))
    gradient, _ = OpCall("Gather", noise((4, 2)), indices).gradients({0: dy})
    assert isinstance(gradient, GradientSlice)
    assert_same(gradient.indices, indices)
    assert_same(gradient.values, dy)


def test_gathering_from_no_rows_gives_no_rows():
    assert ops.Gather(noise((0, 3)), np.int32([4, 1])).shape == (0, 3)


@given(arrays(NUMBERS, shapes()), index_shapes, index_dtypes)
def test_sparse_to_dense_adds_repeated_rows(like, shape, dtype):
    indices = picks(len(like), shape, dtype)
    values = noise(shape + like.shape[1:], like.dtype.type)
    expected = np.zeros_like(like)
    np.add.at(expected, indices, values)
    assert_same(ops.SparseToDense(indices, values, like), expected)
    assert_same(ops.SparseToDense(indices, values, output_first_dim=len(like)), expected)
    assert_same(ops.SparseToDense(indices, values), expected[: indices.max(initial=-1) + 1])
    check_gradients(OpCall("SparseToDense", indices, noise(values.shape)), max_elements=8)


@pytest.mark.parametrize(
    ("index", "attributes"),
    [(3, {}), (-4, {}), (-1, {"axis": 1}), (-1, {"wrap_indices": False}), (2**32, {})],
)
def test_indices_are_checked(index, attributes):
    with pytest.raises(OpError, match=f"index {index} is out of range for an axis of size 3"):
        ops.Gather(noise((3, 3)), np.int64([0, index]), **attributes)
