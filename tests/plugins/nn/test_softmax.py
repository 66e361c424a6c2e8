import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lazyops import ops
from lazyops.errors import OpError
from lazyops.testing.strategies import shapes
from support.layers import NOISE, check_layer, ones

LEADING = shapes(0, 2, min_side=0, max_side=4)


def softmax(x, leading):
    rows = x.reshape(math.prod(leading), math.prod(x.shape[len(leading) :]))
    grown = np.exp(rows - rows.max(axis=1, keepdims=True, initial=-np.inf))
    return (grown / grown.sum(axis=1, keepdims=True)).reshape(x.shape)


@given(NOISE, LEADING, shapes(1, 2, min_side=0, max_side=9))
def test_softmax(noise, leading, trailing):
    x = 3 * noise(leading + trailing)
    check_layer("Softmax", [x], lambda x: softmax(x, leading), axis=len(leading))


@pytest.mark.parametrize("shape", [(5000, 10), (3, 40000)])
def test_many_rows_and_long_rows(shape):
    x = np.random.default_rng(0).standard_normal(shape).astype(np.float32)
    np.testing.assert_allclose(ops.Softmax(x), softmax(x.astype(float), shape[:1]), rtol=2e-6)


def test_extreme_logits():
    x = np.float32([[1e30, 0, -1e30], [-np.inf, 5, 5], [0, np.nan, 0]])
    np.testing.assert_array_equal(ops.Softmax(x), [[1, 0, 0], [0, 0.5, 0.5], [np.nan] * 3])


@given(
    NOISE,
    LEADING,
    st.integers(1, 40),
    st.sampled_from([np.int32, np.int64, None]),
    st.booleans(),
    st.booleans(),
)
def test_softmax_with_loss(noise, leading, classes, label_type, weighted, by_batch_size):
    x, target = noise((*leading, classes)), softmax(noise((*leading, classes)), leading)
    label = np.asarray(target.argmax(axis=-1), label_type) if label_type else target
    weights = [np.asarray(np.exp(noise(leading)))] if weighted else []

    def reference(x, label, weight=None):
        weight = np.ones(leading) if weight is None else weight
        prob = softmax(x, leading)
        losses = -((np.eye(classes)[label] if label_type else label) * np.log(prob)).sum(axis=-1)
        total = weight.size if by_batch_size else weight.sum()
        return prob, np.asarray(1.5 * (losses * weight).sum() / (total or 1))

    check_layer(
        "SoftmaxWithLoss",
        [x, label, *weights],
        reference,
        loss=1,
        differentiable=[0],
        axis=-1,
        scale=1.5,
        label_prob=not label_type,
        average_by_batch_size=by_batch_size,
    )


def test_the_loss_is_exact_where_the_probability_underflows():
    prob, loss = ops.SoftmaxWithLoss(np.float32([[0, 1000]]), [0])
    assert (prob[0, 0], loss) == (0, 1000)


def test_weights_of_zero_give_no_loss_and_no_gradient():
    x, label, weight = ones(2, 3), [0, 1], np.zeros(2, np.float32)
    prob, loss = ops.SoftmaxWithLoss(x, label, weight)
    assert loss == 0
    assert not ops.SoftmaxWithLossGradient(x, label, weight, prob, ones()).any()


@pytest.mark.parametrize(
    ("rest", "attributes", "message"),
    [
        ([[0, 3]], {}, "label 3 of row 1 is out of range for 3 classes"),
        ([[-1, 0]], {}, "label -1 of row 0"),
        ([[0]], {}, "label must have one value for each row"),
        ([ones(2)], {}, "label must be int32 or int64"),
        ([[0, 1], ones(3)], {}, "weight must have one value for each row"),
        ([ones(2, 3)], {"label_prob": 1}, "adds up to 3"),
        ([np.float32([[2, -1, 0]] * 2)], {"label_prob": 1}, "holds -1, not a probability"),
        ([[0, 1]], {"scale": -1.0}, "scale must be 0 or more"),
        ([[0, 1]], {"order": "NHWC"}, "order must be NCHW"),
        ([[0, 1]], {"axis": 2}, "axis 2 is out of range"),
    ],
)
def test_bad_input(rest, attributes, message):
    with pytest.raises(OpError, match=message):
        ops.SoftmaxWithLoss(ones(2, 3), *rest, **attributes)


def test_the_gradient_checks_its_labels_too():
    with pytest.raises(OpError, match="label 9 of row 1"):
        ops.SoftmaxWithLossGradient(ones(2, 3), [0, 9], ones(2, 3), ones())
