import numpy as np

from lazyops import ops
from lazyops.testing import OpCall
from support.arrays import assert_same, noise


def test_every_half_widens_exactly():
    x = np.arange(2**16, dtype=np.uint16).view(np.float16)
    assert_same(ops.HalfToFloat(x), x.astype(np.float32))


def test_floats_round_as_in_numpy():
    bits = np.random.default_rng(0).integers(2**32, size=200_000, dtype=np.uint32)
    ties = bits >> 12 << 12
    x = np.concatenate([bits, ties]).view(np.float32)
    with np.errstate(over="ignore", invalid="ignore"):
        assert_same(ops.FloatToHalf(x), x.astype(np.float16))


def test_clip_keeps_large_values_finite():
    y = ops.FloatToHalf(np.float32([1e6, -np.inf, np.nan, 1]), clip=True)
    assert_same(y, np.float16([65504, -65504, np.nan, 1]))


def test_each_is_the_gradient_of_the_other():
    half = noise(5, np.float16)
    single = half.astype(np.float32)
    assert_same(OpCall("FloatToHalf", single, clip=True).gradients({0: half})[0], single)
    assert_same(OpCall("HalfToFloat", half).gradients({0: single})[0], half)
