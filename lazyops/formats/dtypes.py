"""NumPy dtypes as TensorProto.DataType numbers them."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from lazyops.formats.messages import TensorProto

_DTYPES: dict[int, np.dtype[Any]] = {
    TensorProto.FLOAT: np.dtype(np.float32),
    TensorProto.DOUBLE: np.dtype(np.float64),
    TensorProto.STRING: np.dtype(object),
    **{
        TensorProto.DataType.Value(name.upper()): np.dtype(name)
        for name in ("bool", "float16", "int8", "int16", "int32", "int64", "uint8", "uint16")
    },
}
_NUMBERS = {dtype: number for number, dtype in _DTYPES.items()}


def to_data_type(dtype: DTypeLike) -> int:
    resolved = np.dtype(dtype)
    number = _NUMBERS.get(np.dtype(object) if resolved.kind in "SU" else resolved)
    if number is None:
        raise TypeError(f"a net cannot name the dtype {resolved}")
    return number


def to_dtype(data_type: int) -> np.dtype[Any]:
    if data_type not in _DTYPES:
        raise ValueError(f"data type {data_type} has no NumPy dtype")
    return _DTYPES[data_type]
