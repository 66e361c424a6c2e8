import copy
import pickle
import threading

import numpy as np
import pytest

from lazyops import Net, Workspace
from lazyops.formats.arguments import attributes_of
from lazyops.formats.messages import DeviceOption
from lazyops.graph import device_scope, name_scope, net_name_scope, unique_net_name
from support import run_python


def test_outputs_are_named_after_the_net():
    net = Net("n")
    assert [net.Relu("x"), net.Relu("x"), net.Relu("x", 1)] == ["n/Relu", "n/Relu_2", "n/Relu:0"]
    assert net.Relu("x", 2) == ("n/Relu_2:0", "n/Relu:1")
    assert net.Print("x", 0) is None
    assert net.Proto().external_input == ["x"]


def test_the_message_is_live():
    net = Net("n")
    net.Relu("x", "y")
    net.Proto().op[0].output[0] = "n/Relu"
    assert (net.defines("y"), net.Relu("x")) == (False, "n/Relu_2")


def test_scopes_apply_to_strings_and_to_this_thread_only():
    net = Net("n")
    outside = net.Relu("x", "y")
    with name_scope("a"), name_scope("b"), device_scope(DeviceOption(node_name="far")):
        inside = net.Add([outside, "z"])
        other = threading.Thread(target=net.Relu, args=("x", "w"))
        other.start()
        other.join()
    _, add, relu = net.Proto().op
    assert (add.input, inside, add.device_option.node_name) == (["y", "a/b/z"], "a/b/n/Add", "far")
    assert relu.output == ["w"] and not relu.HasField("device_option")


def test_unique_net_names():
    with net_name_scope("test_unique"):
        names = [unique_net_name(name) for name in ("a", "a_2", "a", "a", "")]
    assert names == [f"test_unique{end}" for end in ("/a", "/a_2", "/a_1", "/a_3", "")]


def test_references_chain():
    net = Net("n")
    y = net.Relu("x", "y").Add("b", "z")
    assert (net.Proto().op[1].input, y + "_1", y.net) == (["y", "b"], "z_1", net)
    assert pickle.loads(pickle.dumps(y)).net is None


def test_attributes_are_stored():
    net = Net()
    net.Op(a=1, b=True, c=0.5, d="é", e=[1, 2.5], f=np.ones((1, 2), int), g=[], h=None, type=["x"])
    expected = {"a": 1, "b": 1, "c": 0.5, "d": "é".encode(), "e": [1, 2.5], "f": [1, 1], "g": []}
    assert attributes_of(net.Proto().op[0]) == {**expected, "type": [b"x"]}


@pytest.mark.parametrize("value", [{1: 2}.values, [1, "a"], 2**64, [[1]], 1j])
def test_a_bad_attribute_adds_nothing(value):
    net = Net()
    with pytest.raises(ValueError, match="attribute 'a' cannot be stored"):
        net.Op("x", a=value)
    assert not net.Proto().op


def test_an_array_is_not_a_name():
    with pytest.raises(TypeError, match="takes the names of blobs, got ndarray"):
        Net().Add(["x", np.ones(2)])


@pytest.mark.parametrize(
    ("value", "dtype"),
    [(3, "i8"), (0.5, "f4"), (True, "?"), ([], "f4"), ([[b"a"]], "O")]
    + [(np.ones((2, 1), dtype), dtype) for dtype in ("?", "u1", "i2", "i4", "f8")],
)
def test_constants(value, dtype):
    net, workspace = Net(), Workspace()
    blob = net.const(value)
    workspace.run(net)
    np.testing.assert_array_equal(workspace[blob], np.array(value, dtype), strict=True)


def test_a_copy_is_separate_and_keeps_the_registry(probe_registry):
    net = Net(registry=probe_registry)
    twin = copy.copy(net)
    twin.Relu("x")
    assert twin.registry is probe_registry and not net.Proto().op


def test_a_pickled_net_brings_its_libraries_unloaded(probe_registry, probe_library, tmp_path):
    net = Net(registry=probe_registry)
    net.probe.Describe([], "text", count=4)
    (tmp_path / "net").write_bytes(pickle.dumps(net))
    printed = run_python(
        """
        import pickle, sys, lazyops
        net = pickle.load(open(sys.argv[1], "rb"))
        print(sys.argv[2] in open("/proc/self/maps").read())
        workspace = lazyops.Workspace()
        workspace.run(net)
        print(workspace["text"][:1])
        """,
        tmp_path / "net",
        probe_library,
    )
    assert printed.split() == ["False", "b'4'"]


def test_a_count_of_outputs_may_be_a_numpy_integer_but_not_negative():
    net = Net()
    assert len(net.Split("x", np.int64(2))) == 2
    with pytest.raises(ValueError, match="must not be negative, got -1"):
        net.Split("x", -1)


@pytest.mark.parametrize("value", [{"key": 1}, Net()], ids=["dict", "net"])
def test_what_is_no_attribute(value):
    with pytest.raises(ValueError, match=f"attribute 'a' .* got {type(value).__name__}"):
        Net().Relu("x", a=value)


def test_a_blob_lists_the_operators_that_its_net_lists():
    from lazyops.caffe2 import core

    listed = dir(core.Net("listing").Relu("x"))
    assert {"Add", "GetNameScope"} <= set(listed) and "Proto" not in listed
    assert "Add" not in dir(Net().Relu("x"))
