import numpy as np
import pytest
from hypothesis import example, given

import lazyops
from lazyops import ops
from lazyops.errors import OpError
from lazyops.testing.strategies import shapes
from support.layers import NOISE, ORDERS, check_layer, in_order, ones

EPSILON, MOMENTUM = 2**-6, 0.75
LARGE = np.random.default_rng(0).standard_normal, (2, 70, 33, 33)


def make_inputs(noise, shape, order="NCHW"):
    count = shape[1]
    x = in_order(noise(shape), order)
    return [x, noise(count), noise(count), noise(count), 0.5 + np.abs(noise(count))]


def normalise(x, scale, bias, mean, var, axis):
    y = (np.moveaxis(x, axis, -1) - mean) / np.sqrt(var + EPSILON) * scale + bias
    return np.moveaxis(y, -1, axis)


@given(NOISE, shapes(2, 5, min_side=0), ORDERS)
@example(*LARGE, "NCHW")
@example(*LARGE, "NHWC")
def test_with_fixed_statistics(noise, shape, order):
    check_layer(
        "SpatialBN",
        make_inputs(noise, shape, order),
        lambda *inputs: normalise(*inputs, axis=-1 if order == "NHWC" else 1),
        differentiable=[0, 1, 2],
        is_test=True,
        epsilon=EPSILON,
        order=order,
    )


@given(NOISE, shapes(2, 5), ORDERS)
@example(*LARGE, "NCHW")
@example(*LARGE, "NHWC")
def test_in_training(noise, shape, order):
    axis = -1 if order == "NHWC" else 1

    def reference(x, scale, bias, old_mean, old_var):
        samples = np.moveaxis(x, axis, -1).reshape(-1, shape[1])
        mean, var = samples.mean(axis=0), samples.var(axis=0)
        unbiased = var * len(samples) / max(len(samples) - 1, 1)
        return (
            normalise(x, scale, bias, mean, var, axis),
            MOMENTUM * old_mean + (1 - MOMENTUM) * mean,
            MOMENTUM * old_var + (1 - MOMENTUM) * unbiased,
            mean,
            1 / np.sqrt(var + EPSILON),
        )

    attributes = {"epsilon": EPSILON, "momentum": MOMENTUM, "order": order}
    check_layer(
        "SpatialBN", make_inputs(noise, shape, order), reference, num_outputs=5, **attributes
    )


def test_an_empty_batch_leaves_the_running_statistics():
    inputs = make_inputs(np.random.default_rng(0).standard_normal, (0, 3, 2))
    _, mean, var, batch_mean, batch_inv_std = ops.SpatialBN(*inputs, num_outputs=5)
    np.testing.assert_array_equal([mean, var], inputs[3:])
    np.testing.assert_array_equal([batch_mean, batch_inv_std], np.zeros((2, 3)))


def test_a_large_mean_does_not_cancel_the_variance():
    x = np.float32([[[10_000 - 1, 10_000 + 1] * 50]])
    y, *_ = ops.SpatialBN(x, ones(1), 0 * ones(1), ones(1), ones(1), num_outputs=5)
    np.testing.assert_allclose(y, x - 10_000, rtol=1e-4)


def test_two_batches_with_shared_sums_act_as_one():
    noise = np.random.default_rng(0).standard_normal
    x, scale, *rest = make_inputs(noise, (4, 3, 5))
    y_grad = noise(x.shape)
    whole = ops.SpatialBN(x, scale, *rest, num_outputs=5)
    sums = x.sum(axis=(0, 2)), np.square(x).sum(axis=(0, 2))
    half = ops.SpatialBN(x[:2], scale, *rest, *sums, num_batches=2, num_outputs=5)
    np.testing.assert_allclose(half[0], whole[0][:2])
    np.testing.assert_allclose(half[1:], whole[1:])

    x_grad, *totals = ops.SpatialBNGradient(x, scale, y_grad, *whole[3:])
    half = ops.SpatialBNGradient(x[:2], scale, y_grad[:2], *whole[3:], *totals, num_batches=2)
    np.testing.assert_allclose(half[0], x_grad[:2])
    np.testing.assert_allclose(half[1:], np.divide(totals, 2))


def test_outputs_may_overwrite_any_inputs():
    names = ["x", "scale", "bias", "mean", "var"]
    inputs = make_inputs(np.random.default_rng(0).standard_normal, (4, 3, 5))
    outputs = ["x", "var", "mean", "scale", "bias"]
    net, workspace = lazyops.Net(), lazyops.Workspace()
    net.SpatialBN(names, outputs)
    workspace.update(zip(names, inputs, strict=True))
    workspace.run(net)
    for name, expected in zip(outputs, ops.SpatialBN(*inputs, num_outputs=5), strict=True):
        np.testing.assert_array_equal(workspace[name], expected)


@pytest.mark.parametrize(
    ("x", "attributes", "message"),
    [
        (ones(2, 4, 3), {"is_test": 1}, r"scale must have one value for each channel \(4\)"),
        (ones(3), {"is_test": 1}, "a channel axis"),
        (ones(2, 3), {}, "1 output with is_test=1, and 5 in training; got 1"),
        (ones(2, 3), {"is_test": 1, "epsilon": 0.0}, "epsilon must be above 0"),
        (ones(2, 3), {"num_outputs": 5, "momentum": 2.0}, "momentum must be from 0 to 1"),
        (ones(2, 3), {"num_outputs": 5, "num_batches": 2}, "needs 7 inputs"),
    ],
)
def test_bad_input(x, attributes, message):
    with pytest.raises(OpError, match=message):
        ops.SpatialBN(x, *[ones(3)] * 4, **attributes)
