import codecs
import contextlib
import gzip
import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lazyops import Net, Registry, load_for
from lazyops.formats.messages import NetDef, TensorProto
from support import DIGITS

BINARY = (DIGITS / "predict_net.pb").read_bytes()
TEXT = (DIGITS / "predict_net.pbtxt").read_text()


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    path = tmp_path_factory.mktemp("nets") / "net.pb"

    def load(data):
        path.write_bytes(data)
        return Net.load(path).Proto()

    return load


@pytest.mark.parametrize(
    "data",
    [
        TEXT.encode(),
        TEXT.replace("\n", "\r\n").encode(),
        f"# é\n{TEXT}".replace("\n", "\r").encode(),
        codecs.BOM_UTF8 + TEXT.encode(),
        TEXT.encode("utf-16"),
    ],
    ids=["plain", "crlf", "cr", "bom", "utf-16"],
)
def test_text_reads_as_binary_does(load, data):
    assert load(data) == load(BINARY) and load(data).SerializeToString() == BINARY


@pytest.mark.parametrize("name", ["net.pb", "net.pbtxt"])
def test_saving(tmp_path, name):
    Net.load(DIGITS / "init_net.pb").save(tmp_path / name)
    assert Net.load(tmp_path / name).Proto() == Net.load(DIGITS / "init_net.pb").Proto()
    assert [path.name for path in tmp_path.iterdir()] == [name]
    assert (b'GivenTensorFill"\n' in (tmp_path / name).read_bytes()) == name.endswith("txt")


FOREIGN = {
    "is empty": b"",
    r"cut off \(200 of at least \d+ bytes\)": BINARY[:200],
    "text is cut off at line": TEXT[:300].encode(),
    "zip archive": (DIGITS / "test.npz").read_bytes(),
    "gzip": gzip.compress(BINARY),
    "a pickle": pickle.dumps({"weights": 1}),
    "Git LFS": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n",
    "HTML": b"<!DOCTYPE html><html></html>",
    "JSON": b'{"op": []}',
    "ONNX": b"\x08\x07\x12\x07pytorch\x3a\x00",
    "other protobuf message": TensorProto(dims=[300], data_type=2).SerializeToString(),
    'no field named "layer"': b'name: "caffe"\nlayer { }\n',
    "line 2 is not UTF-8": 'name: "a"\n# é\n'.encode("latin-1"),
    "holds no net": b"# only a comment\n",
    "operator 0 is malformed": b"op { input: 'x' }",
    "nested too deeply": b"arg { n { " * 2000,
}


@pytest.mark.parametrize("cause", FOREIGN)
def test_other_files_are_named(load, cause):
    with pytest.raises(ValueError, match=f"cannot read a net from '.*net.pb': .*{cause}"):
        load(FOREIGN[cause])


@given(st.sampled_from([BINARY, TEXT.encode()]), st.integers(0, 388), st.binary(max_size=4))
def test_damage_gives_nothing_but_value_error(load, data, position, junk):
    with contextlib.suppress(ValueError):
        assert load(data[:position] + junk + data[position + 2 :]).DESCRIPTOR.name == "NetDef"


def test_messages_pickle():
    net_def = NetDef.FromString(BINARY)
    assert pickle.loads(pickle.dumps(net_def)) == net_def


def test_load_for_loads_the_providers_of_a_net():
    loaded = load_for(DIGITS / "predict_net.pbtxt", registry=Registry())
    assert [(library.path.rpartition("/")[2], library.state) for library in loaded] == [
        ("libnn.so", "loaded")
    ]


@pytest.mark.parametrize("name", ["net", "train_net", "init_net_1", "n" * 40])
def test_a_net_without_operators_reads_back(tmp_path, name):
    Net(name).save(tmp_path / "net.pb")
    assert Net.load(tmp_path / "net.pb").name == name


def test_saving_over_a_private_file_keeps_it_private(tmp_path):
    path = tmp_path / "net.pb"
    path.touch(0o600)
    Net().save(path)
    assert path.stat().st_mode & 0o777 == 0o600
