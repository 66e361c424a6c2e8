"""Compares an operator's outputs with those of a function that is known to be right."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lazyops.testing.call import OpCall


def check_reference(
    call: OpCall,
    reference: Callable[..., Any],
    *,
    rtol: float = 1e-4,
    atol: float = 1e-5,
    outputs: Sequence[int] | None = None,
) -> list[Any]:
    """Assert that the operator agrees with `reference(*inputs)`, and return its outputs.

    The reference returns one value, or a tuple or list with one for each of `outputs` (by default,
    all). Shapes must be equal, and so must integers, booleans and strings. NaN matches NaN.
    """
    __tracebackhide__ = True
    actual = call.run()
    for index, expected in pair_outputs(call, reference(*call.inputs), outputs):
        label = f"output {index} of {call!r}"
        if np.shape(actual[index]) != np.shape(expected):
            raise AssertionError(
                f"{label} has shape {np.shape(actual[index])},"
                f" but the reference has {np.shape(expected)}"
            )
        assert_matches(actual[index], expected, rtol, atol, f"{label} differs from the reference")
    return actual


def pair_outputs(call: OpCall, result: Any, outputs: Sequence[int] | None) -> list[tuple[int, Any]]:
    """A reference's values, each with the index of the output that it stands for."""
    values = result if isinstance(result, tuple | list) else [result]
    if outputs is None:
        outputs = range(len(call.op_def.output))
    if len(values) != len(outputs):
        raise AssertionError(
            f"the reference gave {len(values)} values for {len(outputs)} outputs of {call!r}"
        )
    return list(zip(outputs, values, strict=True))


def assert_matches(actual: Any, expected: Any, rtol: float, atol: float, message: str) -> None:
    """Floats must be close and everything else equal. A scalar matches any shape."""
    __tracebackhide__ = True
    if actual is None:
        raise AssertionError(f"{message}: the operator did not make it")
    actual = as_array(actual)
    if actual.dtype == object:
        np.testing.assert_array_equal(actual, as_array(expected), err_msg=message)
    elif actual.dtype.kind in "fc" or as_array(expected).dtype.kind in "fc":
        np.testing.assert_allclose(
            actual, as_array(expected), rtol=rtol, atol=atol, err_msg=message
        )
    else:
        np.testing.assert_array_equal(actual, expected, err_msg=message)


def as_array(value: Any) -> np.ndarray[Any, Any]:
    """Text becomes an object array of bytes, which is how a workspace returns it."""
    array = np.asarray(value)
    if array.dtype.name == "bfloat16":  # NumPy's comparisons do not know it for a float.
        return array.astype(np.float32)
    if array.dtype.kind not in "OSU":
        return array
    # NumPy's fixed-width strings would drop trailing NULs.
    texts = np.array(value, dtype=object)
    texts.flat[:] = [text.encode() if isinstance(text, str) else text for text in texts.flat]
    return texts
