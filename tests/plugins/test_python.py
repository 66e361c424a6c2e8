import pickle

import numpy as np
import pytest

import lazyops
from lazyops.caffe2.python import core
from lazyops.graph import make_operator
from lazyops.graph.python_op import export_functions, python_operator
from lazyops.testing import OpCall, check_gradients, check_reference
from support import run_python

X = np.array([1, -2, 3], np.float32)


def run(function, inputs, outputs, **options):
    net, workspace = lazyops.Net(), lazyops.Workspace()
    python_operator(net, function, **options)(inputs, outputs)
    workspace["x"] = X
    workspace.run(net)
    return workspace


def test_the_ways_to_write_an_output():
    def write(inputs, outputs):
        fed, reshaped, typed, in_place, _ = outputs
        fed.feed(inputs[0].fetch() + 1)
        fed.data[0] = 0
        reshaped.reshape(inputs[0].shape)
        reshaped.data[...] = 7
        typed.init([2], core.DataType.INT64)
        in_place.reshape([3, 1])

    workspace = run(write, ["x"], ["fed", "reshaped", "typed", "x", "untouched"])
    assert {name: (value.dtype, value.tolist()) for name, value in workspace.items()} == {
        "fed": (np.float32, [0, -1, 4]),
        "reshaped": (np.float32, [7, 7, 7]),
        "typed": (np.int64, [0, 0]),
        "x": (np.float32, [[1], [-2], [3]]),
    }


def test_an_input_is_stored_only_if_the_function_changed_it():
    assert run(lambda inputs, _: inputs[0].data.fill(5), ["x"], [])["x"].tolist() == [5, 5, 5]

    def read_then_replace(inputs, _, workspace):
        workspace["x"] = inputs[0].data[:1]

    assert run(read_then_replace, ["x"], [], pass_workspace=True)["x"].tolist() == [1]


def test_the_functions_own_exception_comes_out():
    with pytest.raises(ZeroDivisionError):
        run(lambda inputs, outputs: 1 / 0, [], [])
    with pytest.raises(lazyops.OpError, match="'y' has no value"):
        run(lambda inputs, outputs: outputs[0].data, [], ["y"])
    with pytest.raises(TypeError, match="expected a function"):
        run("print", [], [])


def counter(start, *, step):
    values = iter(range(start, 100, step))
    return lambda inputs, outputs, workspace: workspace.blobs["y"].feed(next(values))


def test_a_builder_runs_once_for_each_created_net_and_gets_caffe2s_workspace():
    net, workspace = core.Net("counting"), lazyops.Workspace()
    net.Python((counter, [10], {"step": 2}), pass_workspace=True)([], ["y"])
    for runs, last in ((3, 14), (1, 10)):
        workspace.create_net(net).run(runs)
        assert workspace["y"] == last


def test_gradients_of_chosen_inputs_from_chosen_outputs():
    def forward(inputs, outputs):
        outputs[0].feed(inputs[0].data + 1)
        outputs[1].feed(inputs[0].data * inputs[1].data)

    def backward(inputs, outputs):
        a, _b, _successor, _product, product_gradient = inputs
        (b_gradient,) = outputs
        b_gradient.feed(a.data * product_gradient.data)

    op = core.CreatePythonOperator(
        forward, ["a", "b"], ["c", "d"], backward, grad_output_indices=[1], grad_input_indices=[1]
    )
    check_reference(OpCall(op, X, 2 * X), lambda a, b: (a + 1, a * b))
    check_gradients(OpCall(op, X, 2 * X), inputs=[1], outputs=[1])


def test_without_a_gradient_function_there_is_no_gradient():
    with pytest.raises(lazyops.OpError, match="has no gradient"):
        OpCall(core.CreatePythonOperator(print, ["x"], ["y"]), X).gradients({0: X})


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"token": "f:0"}, "this process has no function 'f:0'"),
        ({"pickled_builder": pickle.dumps((print, [], {}))}, "needs the token of a function"),
    ],
)
def test_a_net_from_a_file_cannot_bring_code(attributes, message):
    with pytest.raises(lazyops.OpError, match=message):
        lazyops.Workspace().run_operator(make_operator("Python", [], [], **attributes))


def test_functions_can_be_sent_to_another_process():
    net = lazyops.Net()
    python_operator(net, print)([], [])
    source = """
        import pickle, sys, lazyops
        from lazyops.graph.python_op import import_functions
        net, functions = pickle.loads(bytes.fromhex(sys.argv[1]))
        import_functions(functions)
        lazyops.Workspace().run(net)
    """
    sent = pickle.dumps((net, export_functions([net.Proto()])))
    assert run_python(source, sent.hex()) == "[] []\n"
