"""Built-in operators on bfloat16 give the float32 result, rounded once."""

import ml_dtypes
import numpy as np
import pytest

import lazyops
from lazyops.testing import OpCall
from support.example_calls import example_call, floats

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)


@pytest.mark.parametrize(
    "name",
    ["FC", "FCGradient", "Conv", "ConvGradient", "AveragePool", "Gelu", "Transpose", "FillLike"],
)
def test_layers(name):
    example = example_call(name)

    def run(inputs):
        return OpCall(name, *inputs, num_outputs=example.num_outputs, **example.attributes).run()

    narrow = [x.astype(BFLOAT16) for x in example.inputs]
    for actual, wide in zip(run(narrow), run(x.astype(np.float32) for x in narrow), strict=True):
        np.testing.assert_array_equal(actual, wide.astype(BFLOAT16), strict=True)


def test_cast():
    x = floats(100)
    narrow = lazyops.ops.Cast(x, to="bfloat16")
    np.testing.assert_array_equal(narrow, x.astype(BFLOAT16), strict=True)
    np.testing.assert_array_equal(lazyops.ops.Cast(narrow), narrow.astype(np.float32), strict=True)
    # Through float32 this would become a tie, and round down.
    assert lazyops.ops.Cast(np.float64(1 + 2**-8 + 2**-40), to="bfloat16") == 1 + 2**-7


def test_the_others_name_what_they_take():
    with pytest.raises(lazyops.OpError, match="must be float32 or float64, got bfloat16"):
        lazyops.ops.Softmax(floats(2, 2).astype(BFLOAT16))
