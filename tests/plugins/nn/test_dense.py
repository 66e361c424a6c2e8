import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lazyops import ops
from lazyops.errors import OpError
from lazyops.testing.strategies import shapes
from support.layers import NOISE, check_layer, ones

SIDES = shapes(1, 2, min_side=0, max_side=4)


@given(NOISE, shapes(0, 2, min_side=0), SIDES, SIDES, st.booleans())
def test_fc(noise, leading, inputs, outputs, transposed):
    k, n = math.prod(inputs), math.prod(outputs)
    w_shape = inputs + outputs if transposed else outputs + inputs

    def reference(x, w, b):
        return x.reshape(*leading, k) @ (w.reshape(k, n) if transposed else w.reshape(n, k).T) + b

    check_layer(
        "FCTransposed" if transposed else "FC",
        [noise(leading + inputs), noise(w_shape), noise(n)],
        reference,
        half=True,
        axis=-len(inputs),
        axis_w=len(inputs if transposed else outputs),
    )


@pytest.mark.parametrize(
    ("rows", "inputs", "outputs"), [(1, 3000, 301), (64, 784, 130), (7, 2100, 9), (200, 400, 50)]
)
def test_fc_across_blocks_and_threads(rows, inputs, outputs):
    noise = np.random.default_rng(0).standard_normal
    arrays = [noise((rows, inputs)), noise((outputs, inputs)), noise(outputs)]
    check_layer("FC", arrays, lambda x, w, b: x @ w.T + b)


def test_the_input_gradient_is_optional():
    arrays = ones(2, 3), ones(4, 3), ones(2, 4)
    w_grad, b_grad = ops.FCGradient(*arrays)
    assert (w_grad.tolist(), b_grad.tolist()) == ([[2] * 3] * 4, [2] * 4)
    assert ops.FCGradient(*arrays, num_outputs=3)[2].tolist() == [[4] * 3] * 2


def test_an_empty_result_takes_no_time_for_its_rows():
    x, w = ones(2**40, 0), ones(0, 0)
    assert ops.FC(x, w, ones(0)).shape == x.shape
    assert ops.FCGradient(x, w, x, num_outputs=3)[2].shape == x.shape


@pytest.mark.parametrize(
    ("inputs", "attributes", "message"),
    [
        ((ones(2, 3), ones(4, 5), ones(4)), {}, r"x has 3 columns but w has 5 \(x: \[2, 3\]"),
        ((ones(2, 3), ones(4, 3), ones(3)), {}, "b must have one value for each output"),
        ((ones(3), ones(4, 3), ones(4)), {}, "axis 1 is out of range"),
        ((ones(2, 3), ones(4, 3), ones(4)), {"axis_w": -3}, "axis -3 is out of range"),
        ((ones(2, 3), ones(4, 3, dtype=float), ones(4)), {}, "w must be float32, got float64"),
        ((ones(2, 3, dtype=int), ones(4, 3), ones(4)), {}, "x must be float32.* got int64"),
    ],
)
def test_bad_input(inputs, attributes, message):
    with pytest.raises(OpError, match=message):
        ops.FC(*inputs, **attributes)


def test_a_gradient_of_the_wrong_size_is_refused():
    with pytest.raises(OpError, match="y_grad must have 2 rows of 4"):
        ops.FCGradient(ones(2, 3), ones(4, 3), ones(2, 3))
