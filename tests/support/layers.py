"""What the tests of the neural-network layers share."""

import numpy as np
from hypothesis import strategies as st

from lazyops.testing import OpCall, check_gradients, check_reference

ORDERS = st.sampled_from(["NCHW", "NHWC"])
# Each example seeds its own noise, which is quick to draw and shows mixed-up axes.
NOISE = st.integers(0, 2**32 - 1).map(lambda seed: np.random.default_rng(seed).standard_normal)
TOLERANCES = {np.float16: 2e-3, np.float32: 2e-5, np.float64: 1e-11}


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


def in_order(array, order):
    """An array with its channels first, in the given order."""
    return np.moveaxis(array, 1, -1) if order == "NHWC" else array


def cast(arrays, dtype):
    return [array.astype(dtype) if array.dtype.kind == "f" else array for array in arrays]


def check_layer(name, inputs, reference, *, half=False, loss=0, differentiable=None, **attributes):
    """Check a layer and its gradients in each dtype.

    The float64 gradient is held to finite differences, and the narrower ones to that gradient.
    """
    for dtype in [np.float16] * half + [np.float32, np.float64]:
        narrow = cast(inputs, dtype)
        wide = cast(narrow, np.float64)
        call, exact = OpCall(name, *narrow, **attributes), OpCall(name, *wide, **attributes)
        expected = reference(*wide)
        first = expected[0] if isinstance(expected, tuple) else expected
        tolerance = TOLERANCES[dtype]
        outputs = check_reference(
            call,
            lambda *_, expected=expected: expected,
            rtol=tolerance,
            atol=tolerance * np.abs(first).max(initial=1),
        )
        assert all(output.dtype == dtype for output in outputs)
        if dtype == np.float64:
            check_gradients(call, inputs=differentiable, outputs=[loss], rtol=1e-5, max_elements=6)
            continue
        seed = np.random.default_rng(0).standard_normal(outputs[loss].shape).astype(dtype)
        gradients = call.gradients({loss: seed}), exact.gradients({loss: seed.astype(np.float64)})
        for actual, wanted in zip(*gradients, strict=True):
            if wanted is not None:
                assert actual.dtype == dtype
                margin = 10 * tolerance * np.abs(wanted).max(initial=1)
                np.testing.assert_allclose(actual, wanted, rtol=0, atol=margin)
