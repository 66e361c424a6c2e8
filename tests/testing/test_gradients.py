import numpy as np
import pytest

from lazyops.graph import make_operator
from lazyops.testing import OpCall, check_gradients


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("size", [1, 100])
def test_a_right_gradient_passes(registry, x, dtype, size):
    check_gradients(OpCall("kit::Cube", size * x.astype(dtype), registry=registry))


@pytest.mark.parametrize(
    ("name", "count", "message"),
    [
        ("CubeTooSteep", 1, r"wrong gradient for input 0 of kit::CubeTooSteep.* at \[0\]"),
        ("Reverse", 1, "wrong gradient for input 0"),
        ("Plus", 2, "input 1 .* the rule gives no gradient"),
        ("Total", 1, r"has shape \(\), not \(4,\)"),
    ],
)
def test_a_wrong_gradient_fails(registry, x, name, count, message):
    with pytest.raises(AssertionError, match=message):
        check_gradients(OpCall(f"kit::{name}", *[x] * count, registry=registry))


def test_a_large_input_is_sampled_to_its_last_element(registry):
    x = np.zeros(10_000, np.float32)
    x[-1] = 1
    with pytest.raises(AssertionError, match=r"at \[9999\]"):
        check_gradients(OpCall("kit::CubeTooSteep", x, registry=registry))


def test_inputs_can_be_left_out(registry, x):
    check_gradients(OpCall("kit::Plus", x, x, registry=registry), inputs=[0])


def test_kinks_and_ties_pass():
    ties = np.array([0, 0, 1e-3, -1e-3], np.float32)
    check_gradients(OpCall("Relu", ties))
    check_gradients(OpCall("Max", ties, np.zeros(4, np.float32)))


def test_a_sparse_gradient_adds_up_repeated_rows(x):
    call = OpCall("Gather", x, np.array([3, 0, 3]))
    check_gradients(call)
    (indices, values), no_gradient = call.gradients({0: x[:3]})
    assert (indices.tolist(), values.tolist(), no_gradient) == ([3, 0, 3], x[:3].tolist(), None)


def test_a_blob_that_is_read_twice_gets_both_gradients(x):
    check_gradients(OpCall(make_operator("Mul", ["x", "x"], "y"), x, x))


def test_a_random_operator_passes_with_a_seed(x):
    check_gradients(OpCall("Dropout", x, is_test=False, num_outputs=2, random_seed=1))


def test_a_check_with_nothing_to_check_is_refused(x):
    with pytest.raises(ValueError, match="only inputs that hold floats"):
        check_gradients(OpCall("Negative", np.arange(3)))
    with pytest.raises(ValueError, match="only outputs that hold floats"):
        check_gradients(OpCall("LT", x, x))
