import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lazyops
from lazyops import OpError, ops
from lazyops.formats.messages import DeviceOption
from lazyops.graph import make_operator
from lazyops.testing import OpCall
from support.arrays import REALS, any_shapes, arrays, assert_same, noise

NAMEABLE = [dtype for dtype in REALS if dtype not in (np.uint32, np.uint64)]
GIVEN = {
    "GivenTensorFill": np.float32,
    "GivenTensorDoubleFill": np.float64,
    "GivenTensorInt16Fill": np.int16,
    "GivenTensorIntFill": np.int32,
    "GivenTensorInt64Fill": np.int64,
    "GivenTensorBoolFill": bool,
    "GivenTensorStringFill": object,
}


@given(any_shapes, arrays(NAMEABLE, st.just(())))
def test_constant_fill(shape, value):
    expected, dtype = np.full(shape, value), value.dtype.name
    assert_same(ops.ConstantFill(shape=shape, value=value.item(), dtype=dtype), expected)
    assert_same(ops.ConstantFill(noise(shape), value, dtype=dtype), expected)
    assert_same(ops.FillLike(expected, value=1), np.ones_like(expected))
    assert_same(ops.FillLike(expected), np.zeros_like(expected))


def test_constant_fill_takes_its_dtype_from_the_value():
    assert_same(ops.ConstantFill(), np.float32(0))
    assert_same(ops.ConstantFill(value=1.0), np.float32(1))
    assert_same(ops.ConstantFill(value=2**62 + 1), np.int64(2**62 + 1))
    assert ops.ConstantFill(value="a", shape=[2]).tolist() == [b"a", b"a"]


@pytest.mark.parametrize("name", ["ConstantFill", "UniformFill", "XavierFill", "GaussianFill"])
def test_the_shape_may_come_from_an_input(name):
    fill = lazyops.lookup(name)
    assert fill(np.int32([4, 5]), extra_shape=[3]).shape == (2, 3)
    assert fill(np.int32([4, 5]), extra_shape=[3], input_as_shape=True).shape == (4, 5, 3)
    assert fill(shape=[0, 2**40]).shape == (0, 2**40)


@pytest.mark.parametrize("name", GIVEN)
@given(any_shapes)
def test_given_tensor_fills(name, shape):
    x = noise(shape, GIVEN[name])
    assert_same(lazyops.lookup(name)(shape=shape, values=x.ravel().tolist()), x)


@given(arrays(NAMEABLE))
def test_given_tensor_fill_of_another_dtype(x):
    y = ops.GivenTensorFill(shape=x.shape, values=x.ravel().tolist(), dtype=x.dtype.name)
    assert_same(y, x)


@given(arrays([np.uint8]))
def test_a_byte_string_becomes_uint8(x):
    assert_same(ops.GivenTensorByteStringToUInt8Fill(shape=x.shape, values=[x.tobytes()]), x)


def draw(name, *inputs, random_seed=7, **attributes):
    return OpCall(name, *inputs, random_seed=random_seed, **attributes).run()[0]


@pytest.mark.parametrize(
    ("name", "attributes", "reference"),
    [
        ("UniformFill", {"min": -1, "max": 3}, ("uniform", -1, 3)),
        ("XavierFill", {}, ("uniform", -((3 / 1000) ** 0.5), (3 / 1000) ** 0.5)),
        ("GaussianFill", {"mean": 2, "std": 3}, ("normal", 2, 3)),
        ("MSRAFill", {}, ("normal", 0, (2 / 400) ** 0.5)),
    ],
)
def test_distributions_match_numpy(name, attributes, reference):
    y = draw(name, shape=[200, 500, 2], **attributes)
    expected = getattr(np.random.default_rng(0), reference[0])(*reference[1:], y.size)
    levels = [0.005, 0.1, 0.3, 0.5, 0.7, 0.9, 0.995]
    assert y.dtype == np.float32
    np.testing.assert_allclose(
        np.quantile(y, levels), np.quantile(expected, levels), atol=0.05 * expected.std()
    )
    assert abs(np.corrcoef(y.ravel()[1:], y.ravel()[:-1])[0, 1]) < 0.01


def test_uniform_integers_include_both_bounds():
    values, counts = np.unique(
        draw("UniformIntFill", shape=[50_000], min=-2, max=2), return_counts=True
    )
    assert_same(values, np.int32([-2, -1, 0, 1, 2]))
    np.testing.assert_allclose(counts, 10_000, rtol=0.05)
    widest = draw("UniformIntFill", shape=[1000], min=-(2**31), max=2**31 - 1)
    assert widest.min() < -(2**30) < 2**30 < widest.max()


def test_bounds_may_be_inputs():
    like, three, five = noise((4, 2)), np.array(3, np.int32), np.array(5, np.int32)
    assert (ops.UniformIntFill(like, three, three) == 3).all()
    assert ops.UniformIntFill(like, five, three).shape == (0, 2)


def test_a_seed_repeats_the_stream_and_each_run_continues_it():
    option = DeviceOption(random_seed=7)
    net = lazyops.Net()
    net.Proto().op.append(make_operator("UniformFill", [], ["y"], device_option=option, shape=[9]))
    workspace = lazyops.Workspace()
    created = workspace.create_net(net)
    for expected in draw("UniformFill", shape=[2, 9]):
        created.run()
        assert_same(workspace["y"], expected)
    assert not np.array_equal(workspace["y"], draw("UniformFill", shape=[2, 9], random_seed=8)[1])
    assert not np.array_equal(ops.UniformFill(shape=[9]), ops.UniformFill(shape=[9]))


@pytest.mark.parametrize(
    ("name", "attributes", "message"),
    [
        ("ConstantFill", {"value": 300, "dtype": "uint8"}, "300 is not a value of uint8"),
        ("ConstantFill", {"value": 1.5, "dtype": "int32"}, "1.5 is not a value of int32"),
        ("ConstantFill", {"value": "a", "dtype": 1}, "cannot fill float32 with text"),
        ("ConstantFill", {"shape": [2, -1]}, r"\[2, -1\] has a negative size"),
        ("ConstantFill", {"extra_shape": [2]}, "need an input"),
        ("GivenTensorFill", {"values": [1.0], "shape": [2]}, r"1 values do not fill shape \[2\]"),
        ("GivenTensorBoolFill", {"values": [2]}, "2 is not a value of bool"),
        ("UniformFill", {"min": 2, "max": 1}, "min 2 is above max 1"),
        ("UniformIntFill", {"max": 2**31}, "values of int32"),
        ("GaussianFill", {"std": -1}, "got -1"),
        ("MSRAFill", {"shape": [3]}, r"at least 2 axes, got \[3\]"),
    ],
)
def test_errors_say_what_was_given(name, attributes, message):
    with pytest.raises(OpError, match=message):
        lazyops.lookup(name)(**attributes)
