import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

import lazyops
from lazyops import OpError, ops
from lazyops.graph import make_operator
from lazyops.testing import OpCall, check_gradients
from support.arrays import FLOATS, NUMBERS, arrays, assert_same, noise


def divide(a, b):
    return a / b if a.dtype.kind == "f" else np.trunc(a / b).astype(a.dtype)


ARITHMETIC = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": divide}
COMPARISONS = {
    "EQ": np.equal,
    "NE": np.not_equal,
    "LT": np.less,
    "LE": np.less_equal,
    "GT": np.greater,
    "GE": np.greater_equal,
}
LOGIC = {"And": np.logical_and, "Or": np.logical_or, "Xor": np.logical_xor}


@st.composite
def operands(draw, dtypes):
    pair = mutually_broadcastable_shapes(num_shapes=2, max_dims=4, min_side=0, max_side=4)
    dtype = draw(st.sampled_from(dtypes))
    return [noise(shape, dtype, seed) for seed, shape in enumerate(draw(pair).input_shapes)]


@pytest.mark.parametrize("name", ARITHMETIC)
@given(operands(NUMBERS))
def test_arithmetic_matches_numpy(name, pair):
    assert_same(lazyops.lookup(name)(*pair), ARITHMETIC[name](*pair))


@pytest.mark.parametrize("name", COMPARISONS)
@given(operands((*NUMBERS, bool)))
def test_comparisons_match_numpy(name, pair):
    # Rounding makes ties.
    a, b = (np.asarray(np.round(x / 1.5), x.dtype) for x in pair)
    assert_same(lazyops.lookup(name)(a, b), COMPARISONS[name](a, b))


@pytest.mark.parametrize("name", COMPARISONS)
def test_comparisons_with_nan(name):
    a, b = np.float32([np.nan, 1, np.nan] * 20), np.float32([1, np.nan, np.nan] * 20)
    assert_same(lazyops.lookup(name)(a, b), COMPARISONS[name](a, b))


@pytest.mark.parametrize("name", LOGIC)
@given(operands([bool]))
def test_logic_matches_numpy(name, pair):
    assert_same(lazyops.lookup(name)(*pair), LOGIC[name](*pair))


def test_any_nonzero_byte_is_true():
    odd, ones = np.uint8([0, 1, 2, 255]).view(bool), np.ones(4, bool)
    assert_same(ops.And(odd, ones), [False, True, True, True])
    assert_same(ops.Not(odd), [True, False, False, False])


@pytest.mark.parametrize("name", ARITHMETIC)
@given(operands(FLOATS))
def test_arithmetic_gradients(name, pair):
    check_gradients(OpCall(name, *pair))


def test_div_gradient_takes_the_inputs_of_older_nets():
    a, b, dc = noise((2, 3)), noise(3, seed=1), noise((2, 3), seed=2)
    da, db = ops.DivGradient(b, a / b, dc)
    assert_same(da, dc / b)
    assert_same(db, -(dc * a / b**2).sum(0), rtol=1e-5)


@pytest.mark.parametrize(
    ("a", "b"),
    [((7, 301, 131), (7, 301, 131)), ((7, 301, 131), (301, 1)), ((7, 1, 131), (301, 1))],
)
def test_threads_may_start_inside_a_row(a, b):
    a, b = noise(a), noise(b, seed=1)
    assert_same(ops.Sub(a, b), a - b)


@pytest.mark.parametrize(
    ("shape", "attributes", "aligned"),
    [
        ((4, 5), {}, (1, 1, 4, 5)),
        ((3, 4), {"axis": 1}, (1, 3, 4, 1)),
        ((1, 4, 1), {"axis": 1}, (1, 1, 4, 1)),
        ((3,), {"axis_str": "C"}, (1, 3, 1, 1)),
        ((5,), {"axis_str": "C", "order": "NHWC"}, (1, 1, 1, 5)),
        ((1, 1, 1, 1, 1), {}, (1, 1, 1, 1)),
    ],
)
def test_b_is_aligned_within_a(shape, attributes, aligned):
    a, b = abs(noise((2, 3, 4, 5))), noise(shape, seed=1)
    for name, reference in [("Mul", np.multiply), ("Div", np.divide), ("Pow", np.power)]:
        call = OpCall(name, a, b, broadcast=1, **attributes)
        assert_same(call.run()[0], reference(a, b.reshape(aligned)), rtol=1e-6)
        check_gradients(call)
    repeated = tuple(axis for axis, size in enumerate(aligned) if size == 1)
    assert_same(ops.SumReduceLike(a, b, **attributes), a.sum(repeated).reshape(shape), rtol=1e-5)


@pytest.mark.parametrize("output", ["a", "b"])
@pytest.mark.parametrize("shape", [(3, 50), (50,), (3, 1)])
def test_the_output_may_be_either_input(output, shape):
    a, b = noise((3, 50)), noise(shape, seed=1)
    assert_same(OpCall(make_operator("Sub", ["a", "b"], [output]), a, b).run()[0], a - b)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_integers_wrap(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    a, b = np.array([high, low, low], dtype), np.array([high, high, -1], dtype)
    for name in ["Add", "Sub", "Mul"]:
        assert_same(lazyops.lookup(name)(a, b), ARITHMETIC[name](a, b))
    assert_same(ops.Div(a, b), np.array([1, -1, low], dtype))


@given(arrays(FLOATS), st.sampled_from([0, 1, 2, -1, 0.5, 3, -2.5]))
def test_pow_with_one_exponent(x, exponent):
    x = np.asarray(abs(x))
    assert_same(ops.Pow(x, exponent=exponent), x ** x.dtype.type(exponent), rtol=1e-6)
    check_gradients(OpCall("Pow", x, exponent=exponent))


@given(arrays([np.float32]))
def test_pow_with_a_tensor_of_exponents(b):
    a = np.asarray(abs(noise(b.shape, seed=100)))
    assert_same(ops.Pow(a, b), a**b, rtol=1e-6)
    check_gradients(OpCall("Pow", a, b))


def test_a_power_of_zero_is_flat_at_zero():
    zero = np.zeros(2, np.float32)
    assert_same(OpCall("Pow", zero, exponent=0.0).gradients({0: zero + 1})[0], zero)


@pytest.mark.parametrize(
    ("name", "b", "attributes", "message"),
    [
        ("Add", np.ones(2, np.int32), {}, r"shapes \[2, 3\] and \[2\] do not broadcast"),
        ("Add", np.ones(3), {}, r"int32 \[2, 3\] and float64 \[3\]"),
        ("Add", np.ones(2, np.int32), {"axis": 0}, "need broadcast=1"),
        ("Add", np.ones(2, np.int32), {"broadcast": 1}, r"\(a: \[2, 3\], b: \[2\]\)"),
        ("Add", np.ones(3, np.int32), {"broadcast": 1, "axis": 2}, "at axis 2"),
        ("Add", np.ones(3, np.int32), {"broadcast": 1, "axis_str": "Q"}, "got 'Q'"),
        ("Div", np.int32([1, 0, 1]), {}, r"division by zero \(element 1 of b\)"),
        ("And", np.ones(3, np.int32), {}, "must be bool, got int32"),
        ("Pow", np.ones(3, np.int32), {}, "needs broadcast=1"),
        ("Pow", np.ones((2, 3), np.int32), {"exponent": 2}, "either"),
    ],
)
def test_errors_say_what_was_given(name, b, attributes, message):
    with pytest.raises(OpError, match=message):
        lazyops.lookup(name)(np.ones((2, 3), np.int32), b, **attributes)
