"""The file that a recorded regression test keeps.

It is a zip. `recording.json` has the format's version and describes each input and output;
`op.pb` and `grad_<i>.pb` are OperatorDefs; arrays of numbers are `.npy` files, without pickles.
"""

from __future__ import annotations

import io
import json
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from lazyops._native.arrays import bfloat16
from lazyops.formats.atomic_file import replacing
from lazyops.formats.messages import OperatorDef
from lazyops.testing.caffe2_arrays import read_inputs_and_outputs

VERSION = 1
_INDEX = "recording.json"


@dataclass(frozen=True)
class Recording:
    op_def: OperatorDef
    inputs: list[Any]
    outputs: list[Any]
    gradient_ops: list[OperatorDef]
    is_from_caffe2: bool = False


def write_recording(path: Path, recording: Recording) -> None:
    """Replace the file in one step, so that other tests never see a part of it."""
    members = {"op.pb": recording.op_def.SerializeToString()}
    for number, op_def in enumerate(recording.gradient_ops):
        members[f"grad_{number}.pb"] = op_def.SerializeToString()
    index: dict[str, Any] = {"version": VERSION}
    for role, values in (("inputs", recording.inputs), ("outputs", recording.outputs)):
        index[role] = [
            _store(value, f"{role}/{number}.npy", members) for number, value in enumerate(values)
        ]
    members[_INDEX] = json.dumps(index, indent=1).encode()

    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, content in members.items():
            # A ZipInfo has a fixed date, so recording the same thing gives the same bytes.
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)


def read_recording(path: Path) -> Recording:
    """Read one of ours or one of Caffe2's. Raises ValueError if the file is neither."""
    content = path.read_bytes()
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            return _read_archive(archive)
    # Damage surfaces as the errors of zipfile, zlib, json, pickle, NumPy and protobuf.
    except Exception as error:
        raise ValueError(f"cannot read the recording {path}: {error}") from error


def _read_archive(archive: zipfile.ZipFile) -> Recording:
    names = set(archive.namelist())
    if _INDEX in names:
        index = json.loads(archive.read(_INDEX))
        if index["version"] != VERSION:
            raise ValueError(f"it has version {index['version']}, and this lazyops reads {VERSION}")
        inputs = [_load(entry, archive) for entry in index["inputs"]]
        outputs = [_load(entry, archive) for entry in index["outputs"]]
    else:
        inputs, outputs = read_inputs_and_outputs(archive.read("inout.npz"))
    gradient_ops: list[OperatorDef] = []
    while (name := f"grad_{len(gradient_ops)}.pb") in names:
        gradient_ops.append(OperatorDef.FromString(archive.read(name)))
    op_def = OperatorDef.FromString(archive.read("op.pb"))
    # Caffe2 also records the extra arguments that a test passed only to its reference.
    return Recording(
        op_def, inputs[: len(op_def.input)], outputs, gradient_ops, _INDEX not in names
    )


def _store(value: Any, name: str, members: dict[str, bytes]) -> dict[str, Any] | None:
    if value is None:
        return None
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    if not isinstance(value, np.ndarray):
        raise TypeError(f"a recording holds arrays and bytes, not {value!r}")
    if value.dtype == object:
        return {"shape": value.shape, "strings": [text.hex() for text in value.flat]}
    content = io.BytesIO()
    is_bfloat16 = value.dtype.name == "bfloat16"  # The format of NumPy has no name for it.
    np.save(content, value.view(np.uint16) if is_bfloat16 else value, allow_pickle=False)
    members[name] = content.getvalue()
    return {"bfloat16" if is_bfloat16 else "array": name}


def _load(entry: dict[str, Any] | None, archive: zipfile.ZipFile) -> Any:
    if entry is None:
        return None
    if "bytes" in entry:
        return bytes.fromhex(entry["bytes"])
    if "strings" in entry:
        strings = [bytes.fromhex(text) for text in entry["strings"]]
        return np.array(strings, dtype=object).reshape(entry["shape"])
    member = entry["bfloat16" if "bfloat16" in entry else "array"]
    array = np.load(io.BytesIO(archive.read(member)), allow_pickle=False)
    return array.view(bfloat16()) if "bfloat16" in entry else array
