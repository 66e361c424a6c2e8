"""Stored nets and recorded tests hold gradient operators, so these must stay as Caffe2's are."""

import pytest

from lazyops.formats.arguments import attributes_of
from lazyops.graph import make_operator
from lazyops.graph.gradients import operator_gradient
from lazyops.registry import default_registry

# An operator as "Type inputs -> outputs", its attributes, and the operators of its gradient.
RULES = [
    ("FC x w b -> y", {}, ["FCGradient x w dy -> w_grad b_grad x_grad"]),
    ("Conv2D x w b -> y", {}, ["Conv2DGradient x w dy -> w_grad b_grad x_grad"]),
    ("Conv x w -> y", {"pad": 1}, ["ConvGradient x w dy -> w_grad x_grad no_bias=1 pad=1"]),
    ("MaxPool3D x -> y", {"kernel": 2}, ["MaxPool3DGradient x y dy -> x_grad kernel=2"]),
    ("Relu x -> y", {}, ["ReluGradient y dy -> x_grad"]),
    ("Gelu x -> y", {}, ["GeluGradient dy x -> x_grad"]),
    ("Softmax x -> y", {}, ["SoftmaxGradient y dy -> x_grad"]),
    ("SoftmaxWithLoss x l -> p y", {}, ["SoftmaxWithLossGradient x l p dy -> x_grad"]),
    ("SoftmaxWithLoss x l w -> p y", {}, ["SoftmaxWithLossGradient x l w p dy -> x_grad"]),
    ("LRN x -> y s", {"size": 3}, ["LRNGradient x y dy -> x_grad size=3"]),
    ("Dropout x -> y m", {"is_test": 0}, ["DropoutGrad dy m -> x_grad is_test=0"]),
    ("Dropout x -> y m", {"is_test": 1}, ["DropoutGrad dy -> x_grad is_test=1"]),
    (
        "SpatialBN x s b m v -> y",
        {"is_test": 1},
        ["SpatialBNGradient x s dy m v -> x_grad s_grad b_grad is_test=1"],
    ),
    (
        "SpatialBN x s b m v p q -> y m v c d",
        {"num_batches": 2},
        ["SpatialBNGradient x s dy c d s_grad b_grad -> x_grad s_grad b_grad num_batches=2"],
    ),
    (
        "MatMul a b -> y",
        {"trans_b": 1},
        ["MatMul dy b a -> a_grad axis_b=1", "MatMul dy a b -> b_grad axis_b=1 trans_a=1"],
    ),
    (
        "BatchMatMul a b -> y",
        {"trans_a": 1},
        ["BatchMatMul b dy -> a_grad trans_b=1", "BatchMatMul a dy -> b_grad"],
    ),
]


def describe(op_def):
    attributes = sorted(f"{name}={value}" for name, value in attributes_of(op_def).items())
    return " ".join([op_def.type, *op_def.input, "->", *op_def.output, *attributes])


@pytest.mark.parametrize(("forward", "attributes", "expected"), RULES)
def test_gradient_operators(forward, attributes, expected):
    (name, *inputs), outputs = (side.split() for side in forward.split("->"))
    op_def = make_operator(name, inputs, outputs, **attributes)
    seeds = ["dy" if output == "y" else None for output in outputs]
    op_defs, _ = operator_gradient(op_def, seeds, default_registry)
    assert [describe(op_def) for op_def in op_defs] == expected
