"""Rules of math and tensor operators spell their gradients as Caffe2 does.

Saved training nets and Caffe2's recorded tests hold these very operators and blob names.
"""

import pytest

import lazyops
from lazyops.formats.arguments import attributes_of
from lazyops.graph import make_operator
from lazyops.graph.gradients import operator_gradient

RULES = [
    ("Add a b -> c", {"broadcast": 1}, "AddGradient c_grad a b -> a_grad b_grad broadcast=1"),
    ("Div a b -> c", {}, "DivGradient c_grad a b c -> a_grad b_grad"),
    ("Max a b -> c", {}, "MaxGradient c c_grad a b -> a_grad b_grad"),
    ("Exp a -> c", {}, "Mul c c_grad -> a_grad"),
    ("Sqrt a -> c", {}, "Scale c_grad -> a_grad scale=0.5; Div a_grad c -> a_grad"),
    (
        "Pow a -> c",
        {"exponent": 2.5},
        "Pow a -> a_grad exponent=1.5; Mul a_grad c_grad -> a_grad; "
        "Scale a_grad -> a_grad scale=2.5",
    ),
    (
        "WeightedSum a u b v -> c",
        {"grad_on_w": 1},
        "WeightedSumGradient c_grad a u b v -> a_grad b_grad u_grad v_grad grad_on_w=1",
    ),
    ("Cast a -> c", {"to": "double", "from_type": 1}, "Cast c_grad -> a_grad from_type=13 to=1"),
    ("ReduceSum a -> c", {"axes": [1]}, "ReduceSumGradient c_grad a c -> a_grad axes=[1]"),
    ("ReduceFrontSum a n -> c", {}, "ReduceFrontSumGradient c_grad a n -> a_grad"),
    ("SumElements a -> c", {}, "SumElementsGradient a c_grad -> a_grad"),
    ("Copy a -> c", {}, "CopyOnDeviceLike c_grad a -> a_grad"),
    ("Reshape a -> c old", {"shape": [1]}, "Reshape c_grad old -> a_grad _a_grad_dims"),
    ("Transpose a -> c", {"axes": [1, 2, 0]}, "Transpose c_grad -> a_grad axes=[2, 0, 1]"),
    ("Concat a b -> c sizes", {"axis": 2}, "Split c_grad sizes -> a_grad b_grad axis=2"),
    ("Split a -> c d", {"axis": 2}, "Concat c_grad d_grad -> a_grad _a_grad_dims axis=2"),
    ("Slice a s e -> c", {}, "SliceGradient a s e c_grad -> a_grad"),
    ("Gather a i -> c", {"axis": 1}, "BatchGatherGradient a i c_grad -> a_grad axis=1"),
]


def spell(op_def):
    attributes = [f"{name}={value}" for name, value in sorted(attributes_of(op_def).items())]
    return " ".join([op_def.type, *op_def.input, "->", *op_def.output, *attributes])


@pytest.mark.parametrize(("forward", "attributes", "backward"), RULES)
def test_rule(forward, attributes, backward):
    (name, *inputs), outputs = (side.split() for side in forward.split("->"))
    op_def = make_operator(name, inputs, outputs, **attributes)
    seeds = [f"{output}_grad" for output in outputs]
    op_defs, _ = operator_gradient(op_def, seeds, lazyops.default_registry)
    assert "; ".join(map(spell, op_defs)) == backward
