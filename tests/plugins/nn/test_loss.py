import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lazyops import ops
from lazyops.errors import OpError
from lazyops.testing.strategies import shapes
from support.layers import NOISE, check_layer, ones

SHAPES = shapes(0, 3, min_side=0, max_side=7)


@given(NOISE, SHAPES)
def test_averaged_loss(noise, shape):
    check_layer("AveragedLoss", [noise(shape)], lambda x: np.asarray(x.sum() / (x.size or 1)))


def test_a_long_mean_does_not_drift():
    assert ops.AveragedLoss(np.full(2**22, 0.1, np.float32)) == pytest.approx(0.1, rel=2e-6)


@given(NOISE, SHAPES)
def test_squared_l2_distance(noise, shape):
    def reference(a, b):
        return np.atleast_1d(np.square(a - b).sum(axis=tuple(range(1, a.ndim))) / 2)

    check_layer("SquaredL2Distance", [noise(shape), noise(shape)], reference)


@given(NOISE, st.integers(0, 5), st.integers(1, 5), st.sampled_from([np.int32, np.int64]))
def test_label_cross_entropy(noise, rows, classes, label_type):
    prob = 0.1 + np.abs(noise((rows, classes)))
    label = noise((rows, classes)).argmax(axis=1).astype(label_type)
    check_layer("LabelCrossEntropy", [prob, label], lambda p, i: -np.log(p[np.arange(rows), i]))


def test_a_probability_of_zero_has_a_finite_loss():
    assert ops.LabelCrossEntropy(np.float32([1, 0]), [1]) == pytest.approx([-np.log(1e-20)])


@pytest.mark.parametrize(
    ("name", "inputs", "message"),
    [
        ("SquaredL2Distance", [ones(2, 3), ones(3, 2)], r"b must have shape \[2, 3\]"),
        ("SquaredL2DistanceGradient", [ones(2), ones(2), ones(3)], "one value for each row"),
        ("AveragedLossGradient", [ones(2), ones(2)], "loss_grad must have one element"),
        ("LabelCrossEntropy", [ones(1, 2), [2]], "label 2 of row 0 is out of range"),
        ("LabelCrossEntropyGradient", [ones(1, 2), [-1], ones(1)], "label -1 of row 0"),
    ],
)
def test_bad_input(name, inputs, message):
    with pytest.raises(OpError, match=message):
        getattr(ops, name)(*inputs)
