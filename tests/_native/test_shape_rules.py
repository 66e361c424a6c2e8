"""The host's side of shape rules and bfloat16, and plugins from before either."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import mutually_broadcastable_shapes

import lazyops
from lazyops import OpError
from lazyops.graph import make_operator
from lazyops.runtime.shapes import TensorType, infer_shapes
from lazyops.testing import OpCall, check_gradients, check_reference
from support import ROOT, compile_library, run_python
from support.kernels import arrays

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)


@given(mutually_broadcastable_shapes(num_shapes=3, min_side=0, max_dims=5))
def test_the_rule_for_broadcasting_is_that_of_numpy(kernels, shapes):
    inputs = [("int8", shape) for shape in shapes.input_shapes]
    assert kernels.lookup("flawed::Crashes").infer(inputs, 1, {}) == [("int8", shapes.result_shape)]


@pytest.mark.parametrize(
    ("name", "inputs", "mention"),
    [
        ("flawed::Crashes", [("int8", (2, 3)), ("int8", (2,))], "input 1 does not broadcast"),
        ("flawed::IdleRule", [("int8", ())], "did not make output 0"),
        ("Relu", [("float32", (-1,))], "negative"),
        ("Relu", [("float32", (1,) * 33)], "at most 32 axes"),
        ("Relu", [("float8", ())], "float8 is not supported"),
        ("Relu", [("int8", ())], "x must be float32"),
        ("Relu", [], "takes 1 input"),
    ],
)
def test_a_rule_refuses(kernels, name, inputs, mention):
    with pytest.raises(OpError, match=f"{name}: .*{mention}"):
        kernels.lookup(name).infer(inputs, 1, {})


def test_a_rule_needs_no_memory(kernels):
    x, w = ("float16", (1 << 30, 1 << 10, 8, 8)), ("float16", (5, 3, 3, 8))
    assert kernels.lookup("Conv").infer([x, w], 1, {"order": "NHWC"}) == [
        ("float16", (1 << 30, 1022, 6, 5))
    ]


def test_operators_on_resources_have_rules():
    mutex, counter, rows = lazyops.ops.CreateMutex(), lazyops.ops.CreateCounter(), np.ones((2, 3))
    calls = [
        *(
            (name, counter)
            for name in ("CountDown", "CountUp", "RetrieveCount", "CheckCounterDone")
        ),
        ("AtomicFetchAdd", mutex, np.int32(1), np.int32(2)),
        ("AtomicFetchAdd64", mutex, np.int64(1), np.int64(2)),
        ("CheckAtomicBool", lazyops.ops.CreateAtomicBool()),
        ("TimerGet", lazyops.ops.TimerBegin(counter_name="rules")),
        ("TimerGetAndEnd", lazyops.ops.TimerBegin(counter_name="rules")),
        ("Append", rows, rows),
        ("AtomicAppend", mutex, rows, rows),
        ("SerializeBlob", rows),
        ("CreateBlobsQueue",),
    ]
    for name, *inputs in calls:
        assert lazyops.lookup(name).has_shape_rule
        OpCall(name, *inputs).run()  # It compares the rule with the result.


@pytest.mark.parametrize(
    ("name", "mention"),
    [
        ("WrongRule", r"float32\[3\], but its shape rule gives float32\[9\]"),
        ("RefusingRule", "gave up"),
    ],
)
def test_the_kit_holds_a_rule_to_what_run_does(kernels, name, mention):
    call = OpCall(f"flawed::{name}", np.ones(3, np.float32), registry=kernels)
    with pytest.raises(AssertionError, match=mention):
        check_reference(call, lambda x: x)


@pytest.mark.parametrize("dtype", [np.float32, BFLOAT16])
def test_the_example_passes_the_kit(kernels, dtype):
    def reference(x, weight):
        x = x.astype(np.float64)
        return x / np.sqrt((x * x).mean(-1, keepdims=True)) * weight.astype(np.float64)

    call = OpCall("example::RMSNorm", *arrays((3, 8), (8,), dtype=dtype), registry=kernels)
    [y] = check_reference(call, reference, rtol=2**-8)
    assert y.dtype == dtype
    check_gradients(call)


def test_bfloat16_is_rounded_as_by_ml_dtypes(tmp_path):
    source = """
    #include <lazyops.h>
    static LzStatus narrow(LzCall *call) {
      const LzTensor *x = call->inputs[0];
      LzTensor *y = call->host->output(call, 0, LZ_BFLOAT16, x->ndim, x->shape);
      for (int64_t i = 0; y && i < lz_size(x); i++)
        ((uint16_t *)y->data)[i] = lz_to_bfloat16(((float *)x->data)[i]);
      return y ? LZ_OK : LZ_FAILED;
    }
    LZ_OPERATOR(narrow, "Narrow(x) -> y", "", .run = narrow);
    """
    registry = lazyops.Registry()
    path = registry.register(compile_library(tmp_path / "libnarrow.so", source)).path
    tails = np.uint32([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF])
    x = ((np.arange(1 << 16, dtype=np.uint32) << 16)[:, None] | tails).view(np.float32)
    with np.errstate(invalid="ignore"):
        expected = x.astype(BFLOAT16).astype(np.float32)
    np.testing.assert_array_equal(registry.ops.Narrow(x).astype(np.float32), expected)

    program = """
        import sys, lazyops
        sys.modules["ml_dtypes"] = None
        lazyops.register(sys.argv[1])
        try:
            lazyops.ops.Narrow([1.0])
        except ImportError as error:
            print(error)
        """
    assert "pip install ml_dtypes" in run_python(program, path)


def test_bfloat16_in_workspaces_and_beside_floats(kernels):
    [x] = arrays((4, 2), dtype=BFLOAT16)
    workspace = lazyops.Workspace()
    workspace["x"] = x.T
    assert workspace["x"].dtype == BFLOAT16 and (workspace["x"] == x.T).all()
    assert kernels.lookup("example::RMSNorm")(x, [1.0, 2.0]).dtype == BFLOAT16
    for other in (ml_dtypes.float8_e5m2, ml_dtypes.float8_e4m3b11fnuz, ml_dtypes.int4):
        with pytest.raises(OpError, match="not supported"):
            lazyops.ops.Copy(np.zeros(2, other))


def test_a_plugin_built_against_the_released_header(tmp_path):
    source = f"""
    #include "{ROOT}/tests/data/released_header/lazyops.h"
    static LzStatus copy(LzCall *call) {{
      return call->host->update(call, 0, 0) ? LZ_OK : LZ_FAILED;
    }}
    /* The second table lies where a host that ignored `size` would find the first one's rule. */
    LZ_OPERATOR(old, "Old(x) -> y", "", .run = copy, .gradient = "Old(y.grad) -> x.grad");
    LZ_OPERATOR(next, "Next(x) -> y", "", .run = copy);
    """
    registry = lazyops.Registry()
    registry.register(compile_library(tmp_path / "libold.so", source))
    x = np.float32([1, 2])
    call = OpCall("Old", x, registry=registry)
    check_reference(call, lambda x: x)
    check_gradients(call)
    assert not registry.ops.Old.has_shape_rule and not registry.ops.Next.has_shape_rule
    known = {"x": TensorType((2,), x.dtype)}
    assert infer_shapes([make_operator("Old", "x", "y")], known, registry)["y"] == known["x"]

    with pytest.raises(OpError, match="Old: it does not take bfloat16"):
        registry.ops.Old(x.astype(BFLOAT16))
    with pytest.raises(OpError, match="does not take bfloat16"):
        OpCall("Old", x.astype(BFLOAT16), registry=registry).run()
