import io
import os
import pickle
import zipfile

import numpy as np
import pytest

from lazyops.graph import make_operator
from lazyops.testing import OpCall, check_recording
from lazyops.testing.recording import read_recording


def pickled(values, protocol=2):
    """As NumPy 1 pickled an object array."""
    array = np.empty(len(values), object)
    for index, value in enumerate(values):
        array[index] = value
    return pickle.dumps(array, protocol).replace(b"numpy._core.", b"numpy.core.")


def caffe2_zip(path, inputs, outputs, op_type="Copy"):
    arrays = io.BytesIO()
    with zipfile.ZipFile(arrays, "w") as npz:
        for name, content in (("inputs", inputs), ("outputs", outputs)):
            with npz.open(f"{name}.npy", "w") as npy:
                header = {"descr": "|O", "fortran_order": False, "shape": (1,)}
                np.lib.format.write_array_header_1_0(npy, header)
                npy.write(content)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("inout.npz", arrays.getvalue())
        archive.writestr("op.pb", make_operator(op_type, "x", "y").SerializeToString())
    return path


@pytest.mark.parametrize("protocol", [2, 3])
@pytest.mark.parametrize(
    "value",
    [
        np.arange(6, dtype=np.float32).reshape(2, 3),
        np.arange(6).reshape(2, 3).T,
        np.array(True),
        np.array([1, 2], ">i4"),
        np.array([b"a", b"\xff"], object),
        np.array(["é"]),
    ],
    ids=repr,
)
def test_arrays_are_read_and_a_tests_extra_arguments_dropped(tmp_path, protocol, value):
    inputs, outputs = pickled([value, False, np.float32], protocol), pickled([value], protocol)
    recorded = read_recording(caffe2_zip(tmp_path / "old.zip", inputs, outputs))
    for (array,) in (recorded.inputs, recorded.outputs):
        np.testing.assert_array_equal(array, value, strict=True)


def test_such_a_recording_is_replayed_though_caffe2_had_no_gradient(tmp_path, x):
    path = caffe2_zip(tmp_path / "old.zip", pickled([x]), pickled([abs(x)]), "Abs")
    check_recording(OpCall("Abs", x), path=path)
    caffe2_zip(path, pickled([x]), pickled([x]), "Abs")
    with pytest.raises(AssertionError, match="output 0 of Abs differs"):
        check_recording(OpCall("Abs", x), path=path)


class Calls:
    def __init__(self, function, *arguments):
        self.reduced = function, arguments

    def __reduce__(self):
        return self.reduced


@pytest.mark.parametrize("protocol", [2, 4])
def test_a_pickle_that_names_another_function_is_refused_before_it_runs(tmp_path, protocol):
    made = tmp_path / "made"
    content = pickle.dumps(Calls(os.mkdir, str(made)), protocol)
    with pytest.raises(ValueError, match=r"names posix\.mkdir, which is not allowed"):
        read_recording(caffe2_zip(tmp_path / "bad.zip", content, content))
    assert not made.exists()


@pytest.mark.parametrize(
    "name",
    ["numpy load", "numpy float64", "numpy.core.multiarray scalar", "numpy ndarray.view", "a b"],
)
def test_every_other_global_is_refused(tmp_path, x, name):
    content = b"\x80\x02c" + name.replace(" ", "\n").encode() + b"\n."
    with pytest.raises(ValueError, match="which is not allowed"):
        read_recording(caffe2_zip(tmp_path / "bad.zip", pickled([x]), content))


@pytest.mark.parametrize(
    "value", [Calls(np.ndarray, (1,), np.dtype(object), b"\1" * 8), np.zeros(1, "f4,O")]
)
def test_the_allowed_globals_build_nothing_but_plain_arrays(tmp_path, value):
    with pytest.raises(ValueError, match="cannot read the recording"):
        read_recording(caffe2_zip(tmp_path / "bad.zip", pickled([value]), pickled([])))
