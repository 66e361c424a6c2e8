import numpy as np
import pytest

from lazyops.caffe2.python.gradient_checker import assert_shapes_are_inferred
from lazyops.errors import OpError
from lazyops.graph import make_operator
from lazyops.testing import OpCall, check_reference


def test_a_right_reference_passes_and_the_outputs_come_back(x):
    (y,) = check_reference(OpCall("Scale", x, scale=2.0), lambda x: 2 * x)
    np.testing.assert_array_equal(y, 2 * x)


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        (lambda x: 2.001 * x, "output 0 of Scale.float32.4.. differs from the reference"),
        (lambda x: (2 * x)[None], r"has shape \(4,\), but the reference has \(1, 4\)"),
        (lambda x: (2 * x, x), "gave 2 values for 1 outputs"),
        (lambda x: np.full(4, np.nan), "differs from the reference"),
    ],
)
def test_a_wrong_reference_fails(x, reference, message):
    with pytest.raises(AssertionError, match=message):
        check_reference(OpCall("Scale", x, scale=2.0), reference)


def test_integers_must_be_equal_however_large():
    big = np.array([10**12])
    with pytest.raises(AssertionError, match="differs"):
        check_reference(OpCall("Copy", big), lambda x: x + 1)


def test_strings_are_compared_as_bytes():
    call = OpCall("Copy", np.array(["a", "é"]))
    check_reference(call, lambda x: x)
    with pytest.raises(AssertionError, match="differs"):
        check_reference(call, lambda x: np.array([b"a\0", "é"], object))


def test_only_the_chosen_outputs_are_compared(x):
    call = OpCall("Split", x, axis=0, num_outputs=2)
    check_reference(call, lambda x: x[2:], outputs=[1])
    with pytest.raises(AssertionError, match="output 0"):
        check_reference(call, lambda x: x[2:], outputs=[0])


def test_an_operator_in_place_leaves_the_inputs_for_the_reference(x):
    check_reference(OpCall(make_operator("Negative", "x", "x"), x), np.negative)
    assert x[0] == 0.5


def test_a_misspelt_attribute_is_refused(x):
    with pytest.raises(OpError, match="scael"):
        OpCall("Scale", x, scael=2.0).run()


def test_an_operator_def_must_get_its_inputs_and_nothing_else(x):
    relu = make_operator("Relu", "x", "y")
    with pytest.raises(ValueError, match="names 1 inputs but got 2"):
        OpCall(relu, x, x)
    with pytest.raises(TypeError, match="already has its attributes"):
        OpCall(relu, x, alpha=1)


def test_a_shape_that_depends_on_values_is_not_inferred(registry, x):
    call = OpCall("kit::Positives", x, registry=registry)
    with pytest.raises(AssertionError, match="inference gave"):
        assert_shapes_are_inferred(call, call.run())
