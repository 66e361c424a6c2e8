import numpy as np
import pytest
from hypothesis import given

from lazyops import ops
from lazyops.errors import OpError
from lazyops.testing.strategies import shapes
from support.layers import NOISE, check_layer, ones


@pytest.mark.parametrize(("name", "move"), [("NCHW2NHWC", (1, -1)), ("NHWC2NCHW", (-1, 1))])
@given(NOISE, shapes(2, 4, min_side=0, max_side=11))
def test_switching_order(name, move, noise, shape):
    check_layer(name, [noise(shape)], lambda x: np.moveaxis(x, *move))


def test_a_tensor_needs_channels():
    with pytest.raises(OpError, match="a batch axis and a channel axis"):
        ops.NCHW2NHWC(ones(3))
