import json

import numpy as np
import pytest

import lazyops
from lazyops.graph import make_operator
from lazyops.runtime.shapes import TensorType, infer_shapes
from support import run_python

FLOAT32 = np.dtype(np.float32)

RESNET_50 = """
import json, re, sys
from lazyops.caffe2.python import core, workspace

batch, net = int(sys.argv[1]), core.Net("resnet50")
shapes = {"image": [batch, 3, 224, 224], "w": [1000, 2048], "b": [1000]}

def layer(blob, inputs, outputs, kernel, stride=1):
    name = f"layer{len(shapes)}"
    statistics = [f"{name}_{part}" for part in ("scale", "bias", "mean", "variance")]
    shapes.update({f"{name}_w": [outputs, inputs, kernel, kernel]})
    shapes.update(dict.fromkeys(statistics, [outputs]))
    conv = net.Conv([blob, f"{name}_w"], name, kernel=kernel, pad=kernel // 2, stride=stride)
    return net.SpatialBN([conv, *statistics], f"{name}_bn", is_test=1)

blob = layer("image", 3, 64, 7, 2).Relu([], "stem").MaxPool([], "pool", kernel=3, pad=1, stride=2)
channels = 64
for width, blocks in zip((64, 128, 256, 512), (3, 4, 6, 3)):
    for block in range(blocks):
        stride = 2 if width > 64 and not block else 1
        inner = net.Relu(layer(blob, channels, width, 1), 1)
        inner = layer(net.Relu(layer(inner, width, width, 3, stride), 1), width, 4 * width, 1)
        around = blob if block else layer(blob, channels, 4 * width, 1, stride)
        blob, channels = net.Relu(net.Sum([inner, around], 1), 1), 4 * width
net.FC([net.AveragePool(blob, "features", kernel=7), "w", "b"], "logits").Softmax([], "prob")

def kilobytes(field):
    return int(re.search(rf"{field}:\\s+(\\d+)", open("/proc/self/status").read())[1])

import numpy  # Its own memory is not that of the inference.
before, runs = kilobytes("VmRSS"), []
sys.setprofile(lambda frame, event, called: event == "c_call" and runs.append(called.__qualname__))
inferred, _ = workspace.InferShapesAndTypes([net], shapes)
sys.setprofile(None)
print(json.dumps({
    "kilobytes": kilobytes("VmHWM") - before,
    "runs": [name for name in runs if name.startswith("Program.")],
    "unknown": [str(name) for op in net.Proto().op for name in op.output if name not in inferred],
    "shapes": [inferred[str(blob)], inferred["prob"]],
}))
"""


def test_resnet_50_runs_no_kernel_and_takes_little_memory():
    measured = json.loads(run_python(RESNET_50, 64))
    assert measured.pop("kilobytes") < 10_000
    assert measured == {"runs": [], "unknown": [], "shapes": [[64, 2048, 7, 7], [64, 1000]]}


def shapes_of(op_defs, inputs, registry=lazyops.default_registry):
    return {name: found.shape for name, found in infer_shapes(op_defs, inputs, registry).items()}


def test_an_operator_without_a_rule_is_run_with_only_what_it_depends_on(kernels):
    op_defs = [
        make_operator("flawed::Crashes", "x", "aside"),
        make_operator("Shape", "x", "sizes"),
        make_operator("FlattenToVec", "x", "x"),
        make_operator("Reshape", ["x", "sizes"], "again"),
        make_operator("flawed::Bare", "again", "copy"),
    ]
    assert shapes_of(op_defs, {"x": TensorType((2, 3), FLOAT32)}, kernels) == {
        "x": (6,),
        "aside": (2, 3),
        "sizes": (2,),
        "again": (2, 3),
        "copy": (2, 3),
    }


def test_the_values_of_a_workspace_count_and_its_resources_are_left_alone(kernels):
    workspace = lazyops.Workspace()
    workspace.update(x=np.ones(6), sizes=np.int64([3, 2]), counter=lazyops.ops.CreateCounter())
    op_defs = [
        make_operator("Reshape", ["x", "sizes"], "y"),
        make_operator("CountUp", "counter", "count"),
        make_operator("flawed::Bare", "count", "unknown"),
    ]
    assert shapes_of(op_defs, workspace, kernels) == {
        "x": (6,),
        "sizes": (2,),
        "y": (3, 2),
        "count": (),
    }
    assert lazyops.ops.RetrieveCount(workspace["counter"]) == 0


def test_a_negative_size_is_refused():
    with pytest.raises(ValueError, match="'x' has a negative size"):
        shapes_of([], {"x": TensorType((-1, 3), FLOAT32)})
