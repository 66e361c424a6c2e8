"""Reads the pickled arrays in Caffe2's recordings, without running what a pickle asks for.

Those pickles name five globals. Allowing the real ones would not be safe: `numpy.ndarray` makes
object pointers out of any bytes. So each name gets a stand-in that only keeps its arguments, and
the arrays are built here, from checked parts.
"""

from __future__ import annotations

import io
import pickle
import re
import zipfile
from typing import Any

import numpy as np

_PLAIN_DTYPE = re.compile(r"[biufcSUO]\d+")


def read_inputs_and_outputs(npz: bytes) -> tuple[list[Any], list[Any]]:
    with zipfile.ZipFile(io.BytesIO(npz)) as archive:
        return _read_values(archive.read("inputs.npy")), _read_values(archive.read("outputs.npy"))


def _read_values(npy: bytes) -> list[Any]:
    stream = io.BytesIO(npy)
    if np.lib.format.read_magic(stream) == (1, 0):
        dtype = np.lib.format.read_array_header_1_0(stream)[2]
    else:
        dtype = np.lib.format.read_array_header_2_0(stream)[2]
    if not dtype.hasobject:
        return list(np.load(io.BytesIO(npy), allow_pickle=False))
    return list(_build(_Unpickler(stream, encoding="bytes").load()))


class _Pickled:
    """The arguments and the state that a pickle gave for a dtype or an array."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


def _encode(text: str, encoding: str) -> bytes:
    """Protocol 2 has no bytes, so Python 3 writes them as Latin-1 text."""
    if encoding != "latin1":
        raise pickle.UnpicklingError(f"its pickle asks for the codec {encoding!r}")
    return text.encode("latin1")


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        # New objects each time, because a pickle can set attributes on whatever it is given.
        match module, name:
            case ("numpy", "dtype") | ("numpy.core.multiarray", "_reconstruct"):
                return lambda *arguments: _Pickled(*arguments)
            case ("numpy", "ndarray" | "float32"):
                return f"numpy.{name}"
            case ("_codecs", "encode"):
                return lambda text, encoding: _encode(text, encoding)
        raise pickle.UnpicklingError(f"its pickle names {module}.{name}, which is not allowed")


def _build(value: Any) -> Any:
    if not isinstance(value, _Pickled):
        return value
    _, shape, pickled_dtype, is_fortran, content = value.state
    dtype = _build_dtype(pickled_dtype)
    if not dtype.hasobject:
        return np.frombuffer(content, dtype).reshape(shape, order="F" if is_fortran else "C").copy()
    items = np.empty(len(content), object)
    for index, item in enumerate(content):
        items[index] = _build(item)
    return items.reshape(shape)


def _build_dtype(pickled: _Pickled) -> np.dtype[Any]:
    code, byte_order = (
        text.decode() if isinstance(text, bytes) else text
        for text in (pickled.arguments[0], pickled.state[1])
    )
    if not _PLAIN_DTYPE.fullmatch(code) or byte_order not in ("<", ">", "|", "="):
        raise pickle.UnpicklingError(f"its pickle has an array of the unsupported dtype {code!r}")
    return np.dtype(object if code[0] == "O" else byte_order + code)
