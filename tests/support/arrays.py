"""Arrays for the tests of operators, and a comparison that includes the dtype."""

import numpy as np
from hypothesis import strategies as st

from lazyops.testing.strategies import shapes

FLOATS = (np.float32, np.float64)
NUMBERS = (*FLOATS, np.int32, np.int64)
REALS = (*NUMBERS, np.float16, np.int8, np.int16, np.uint8, np.uint16, np.uint32, np.uint64, bool)
# One dtype of each item size, and strings.
MOVABLE = (np.uint8, np.float16, np.float32, np.int64, np.complex128, object)

any_shapes = shapes(min_dims=0, min_side=0)


def noise(shape, dtype=np.float32, seed=0):
    """Seeded values of both signs. Floats keep away from 0, so that they can be divided by."""
    generator = np.random.default_rng(seed)
    values = generator.uniform(0.5, 2, shape) * generator.choice([-1, 1], shape)
    if dtype is object:
        return np.array([b"%d\0" % (100 * v) for v in np.ravel(values)], object).reshape(shape)
    if dtype is bool:
        return np.asarray(values > 0)
    if np.issubdtype(dtype, np.integer):
        return np.asarray(values * 50).astype(np.int64).astype(dtype)
    return np.asarray(values, dtype)


def arrays(dtypes, shape=any_shapes):
    return st.builds(noise, shape, st.sampled_from(dtypes), st.integers(0, 99))


def assert_same(actual, expected, rtol=0.0, atol=0.0):
    expected = np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if rtol or atol:
        np.testing.assert_allclose(actual, expected, rtol=rtol, atol=atol)
    else:
        np.testing.assert_array_equal(actual, expected)
