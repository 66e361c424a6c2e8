"""Chooses the operator that fills a blob with a given value."""

from __future__ import annotations

from typing import Any

from lazyops.formats.messages import TensorProto

_FILLS = {
    "bool": "GivenTensorBoolFill",
    "float32": "GivenTensorFill",
    "float64": "GivenTensorDoubleFill",
    "int16": "GivenTensorInt16Fill",
    "int32": "GivenTensorIntFill",
    "int64": "GivenTensorInt64Fill",
    "object": "GivenTensorStringFill",
}


def fill_for(value: Any, dtype: Any = None) -> tuple[str, dict[str, Any]]:
    """The operator's type and attributes. A net stores floats as float32, whatever their dtype."""
    import numpy as np

    from lazyops._native.arrays import normalise

    if isinstance(value, bool) and dtype is None:
        return "ConstantFill", {"dtype": TensorProto.BOOL, "value": value}
    is_text = isinstance(value, str | bytes)
    if dtype is not None or is_text:
        value = np.asarray(value, object if is_text else dtype)
    array = np.asarray(normalise(value))
    if array.dtype == np.uint8:
        return "GivenTensorByteStringToUInt8Fill", {
            "shape": array.shape,
            "values": [array.tobytes()],
        }
    if array.dtype.name not in _FILLS:
        raise TypeError(
            f"a net cannot hold a constant of dtype {array.dtype} (it can hold uint8, "
            f"{', '.join(_FILLS)}): use Cast, or put the value in the workspace"
        )
    return _FILLS[array.dtype.name], {"shape": array.shape, "values": array.ravel()}
