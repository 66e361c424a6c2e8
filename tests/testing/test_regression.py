import dataclasses
import json
import zipfile
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

from lazyops.testing import OpCall, check_recording
from lazyops.testing.options import Options, options
from lazyops.testing.recording import read_recording, write_recording


@pytest.fixture(autouse=True)
def default_options(monkeypatch):
    for name, value in vars(Options()).items():
        monkeypatch.setattr(options, name, value)


def record(call, path):
    options.record = True
    check_recording(call, path=path)
    options.record = False
    return path


@pytest.fixture
def path(tmp_path, x):
    return record(OpCall("LeakyRelu", x, alpha=0.25), tmp_path / "new" / "leaky.zip")


def test_the_recorded_call_is_replayed_whatever_the_live_inputs(path, x):
    check_recording(OpCall("LeakyRelu", x[:2], alpha=0.5), path=path)
    recorded = read_recording(path)
    assert recorded.outputs[0].tolist() == [0.5, -0.25, 2, 1.5]
    assert [op.type for op in recorded.gradient_ops] == ["LeakyReluGradient"]


def other_attribute(ops):
    ops[0].arg[0].f = 0.5
    return ops


@pytest.mark.parametrize(
    ("field", "alter", "message"),
    [
        ("outputs", lambda old: [old[0] + 1e-3], "output 0 of LeakyRelu differs"),
        ("outputs", lambda old: [old[0].astype(float)], r"it is float32\[4\], and was float64"),
        ("outputs", lambda old: [], "has 1 outputs"),
        ("inputs", lambda old: [-old[0]], "output 0 of LeakyRelu differs"),
        ("gradient_ops", other_attribute, "gradient operators of LeakyRelu differ"),
        ("gradient_ops", lambda old: old * 2, "gradient operators of LeakyRelu differ"),
        ("gradient_ops", lambda old: [], "gradient operators of LeakyRelu differ"),
    ],
)
def test_an_altered_recording_fails(path, x, field, alter, message):
    recorded = read_recording(path)
    write_recording(path, dataclasses.replace(recorded, **{field: alter(getattr(recorded, field))}))
    with pytest.raises(AssertionError, match=message):
        check_recording(OpCall("LeakyRelu", x, alpha=0.25), path=path)


def test_a_missing_recording_or_that_of_another_operator_fails(path, x):
    with pytest.raises(AssertionError, match="make it with pytest --lazyops-record"):
        check_recording(OpCall("Relu", x), path=path.with_name("other.zip"))
    with pytest.raises(AssertionError, match="a recording of LeakyRelu, not of Relu"):
        check_recording(OpCall("Relu", x), path=path)


def test_a_cut_off_recording_is_an_error_that_names_the_file(path):
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(ValueError, match=r"cannot read the recording .*leaky\.zip"):
        read_recording(path)


def test_a_later_version_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "later.zip", "w") as archive:
        archive.writestr("recording.json", json.dumps({"version": 2}))
    with pytest.raises(ValueError, match="it has version 2"):
        read_recording(tmp_path / "later.zip")


@pytest.mark.parametrize(
    "value", [np.array([[b"a\0", b"\xff"]], object), b"\0x", np.empty((0, 2), np.float16), 3]
)
def test_every_kind_of_value_is_kept_without_a_pickle(tmp_path, value):
    path = record(OpCall("Copy", value), tmp_path / "copy.zip")
    np.testing.assert_array_equal(read_recording(path).outputs[0], value)
    check_recording(OpCall("Copy", value), path=path)
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            assert name.endswith((".pb", ".json")) or b"|O" not in archive.read(name)


def test_recording_again_gives_the_same_bytes(path, x):
    again = record(OpCall("LeakyRelu", x, alpha=0.25), path.with_name("again.zip"))
    assert again.read_bytes() == path.read_bytes()


def test_readers_never_see_a_part_of_a_recording(path):
    recorded = read_recording(path)

    def rewrite_and_read(_):
        write_recording(path, recorded)
        return read_recording(path).op_def

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(rewrite_and_read, range(40))) == [recorded.op_def] * 40
    assert list(path.parent.iterdir()) == [path]


def test_outside_pytest_it_needs_a_path(x):
    with pytest.raises(ValueError, match="pass path="):
        check_recording(OpCall("Relu", x))


def test_a_recording_keeps_bfloat16(kernels, tmp_path):
    x = np.float32([1, 2, 3]).astype(ml_dtypes.bfloat16)
    call = OpCall("example::RMSNorm", x, x, registry=kernels)
    path = record(call, tmp_path / "norm.zip")
    check_recording(call, path=path)
    np.testing.assert_array_equal(read_recording(path).inputs[0], x, strict=True)
