"""Whatever wants all the operators of a net also finds those inside arguments."""

import pickle

import pytest

from lazyops import Net, Registry, UnknownOpError, load_for
from lazyops.caffe2.python import core, model_helper
from lazyops.caffe2.python._root_folder import with_root_folder
from lazyops.formats.arguments import attributes_of, walk
from lazyops.formats.messages import NetDef, PlanDef
from lazyops.graph import make_operator
from lazyops.graph.python_op import export_functions, python_attributes
from lazyops.train.exporting import extract_predictor
from support import run_python


def around(op_def):
    """A net that holds the operator two levels down: in `nets`, and there in `n`."""
    middle = NetDef(op=[make_operator("If", "x", "y", then_net=NetDef(op=[op_def]))])
    return NetDef(name="outer", op=[make_operator("Switch", "x", "y", cases=[NetDef(), middle])])


def innermost(net_def):
    return net_def.op[0].arg[0].nets[1].op[0].arg[0].n.op[0]


def test_each_operator_comes_before_those_that_it_holds():
    net_def = around(make_operator("Relu", "x", "y"))
    net_def.op[0].arg[0].n.op.add(type="BesideTheList")
    net_def.op.add(type="Last")
    types = [op_def.type for op_def in walk(net_def)]
    assert types == ["Switch", "BesideTheList", "If", "Relu", "Last"]


def test_walking_changes_nothing():
    net_def = around(make_operator("Scale", "x", "y", scale=2.0))
    before = net_def.SerializeToString()
    assert len(list(walk(net_def))) == 3
    assert net_def.SerializeToString() == before


def test_load_for_loads_and_misses_what_inner_nets_need(tmp_path):
    def saved(inner):
        holder = make_operator("Copy", "x", "y", body=NetDef(op=[make_operator(inner, "x", "y")]))
        (tmp_path / "net.pb").write_bytes(NetDef(op=[holder]).SerializeToString())
        return tmp_path / "net.pb"

    assert any("Softmax" in each.ops for each in load_for(saved("Softmax"), registry=Registry()))
    with pytest.raises(UnknownOpError, match="Absent"):
        load_for(saved("Absent"), registry=Registry())


def test_a_pickled_net_brings_the_libraries_of_inner_nets(probe_library, tmp_path):
    registry = Registry()
    registry.register(probe_library, provides=["probe::*"])
    net = Net.from_proto(around(make_operator("probe::Describe", [], "y")), registry=registry)
    (tmp_path / "net").write_bytes(pickle.dumps(net))
    program = """
        import pickle, sys, lazyops
        pickle.load(open(sys.argv[1], "rb"))
        print(lazyops.has_op("probe::Describe"))
    """
    assert run_python(program, tmp_path / "net").split() == ["True"]


def test_the_functions_of_inner_nets_travel_to_workers():
    net_def = around(make_operator("Python", "x", "y", **python_attributes(print)))
    assert [functions.forward for functions in export_functions([net_def]).values()] == [print]


@pytest.mark.parametrize("form", ["operator", "net", "plan"])
def test_the_root_folder_reaches_inner_nets(form):
    def in_form(path):
        net_def = around(make_operator("Save", "x", [], db=path))
        return {"operator": net_def.op[0], "net": net_def, "plan": PlanDef(network=[net_def])}[form]

    assert with_root_folder(in_form("weights"), "root") == in_form("root/weights")


def test_an_export_sets_inner_nets_for_prediction():
    net_def = around(make_operator("Dropout", "x", ["y", "mask"], ratio=0.5, is_test=0))
    dropout = innermost(extract_predictor(net_def, ["x"], ["y"]))
    assert (dropout.output, attributes_of(dropout)) == (["y"], {"ratio": 0.5, "is_test": 1})
    assert attributes_of(innermost(net_def))["is_test"] == 0


def test_renaming_and_placing_reach_inner_nets():
    net, device = core.Net(around(make_operator("Relu", "x", "y"))), core.DeviceOption(0, 3)
    assert innermost(net.Clone("renamed", {"x": "z"}).Proto()).input == ["z"]
    assert innermost(core.Net("joined").AppendNet(net, device).Proto()).device_option == device
    extracted, _ = model_helper.ExtractPredictorNet(net.Proto(), ["x"], ["y"], device)
    assert innermost(extracted.Proto()).device_option == device
    assert not innermost(net.Proto()).HasField("device_option")
    net.RunAllOnGPU(use_cudnn=True)
    assert innermost(net.Proto()).engine == "CUDNN"
