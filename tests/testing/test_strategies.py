import numpy as np
from hypothesis import find, given
from hypothesis import strategies as st

from lazyops.caffe2.python._segments import lengths, segment_ids
from lazyops.testing.strategies import elements, random_tensors, shapes, tensors

DTYPES = st.sampled_from([np.float16, np.float32, np.float64, np.int8, np.uint16, np.int64, bool])


@given(st.data(), st.sampled_from([tensors, random_tensors]), shapes(0, 3, 0, 3), DTYPES)
def test_tensors_have_the_shape_and_dtype_asked_for(data, strategy, shape, dtype):
    tensor = data.draw(strategy(shape, dtype))
    assert (type(tensor), tensor.shape, tensor.dtype) == (np.ndarray, shape, dtype)
    assert tensor.dtype.kind != "f" or (abs(tensor) <= 1).all()


@given(tensors(values=elements(low=0.1, high=0.3)) | random_tensors(low=0.1, high=0.3))
def test_bounds_need_not_be_exact_in_the_dtype(tensor):
    assert np.float32(0.1) <= tensor.min() <= tensor.max() <= np.float32(0.3)


def test_shapes_reach_scalars_and_empty_tensors():
    assert find(shapes(min_dims=0), lambda shape: True) == ()
    assert find(shapes(min_side=0), lambda shape: 0 in shape) == (0,)


@given(st.data(), st.integers(0, 6))
def test_segments_cover_the_rows(data, size):
    assert data.draw(lengths(size)).sum() == size
    assert 2 <= len(data.draw(lengths(size, 2, 3))) <= 3
    ids = data.draw(segment_ids(size, is_sorted=True))
    assert len(ids) == size
    assert not ids[:1].any()
    assert set(np.diff(ids)) <= {0, 1}
