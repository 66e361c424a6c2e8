"""The custom operators that an ONNX model names, read without the onnx package."""

from __future__ import annotations

from typing import Any, BinaryIO, NamedTuple

from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from lazyops.binary.sniff import sniff
from lazyops.formats.schema import describe_file

# The fields of onnx.proto that lead to a name. Text is taken as bytes, since it may be damaged.
_MESSAGES = {
    "Model": "1 int64 ir_version, 7 Graph graph, 8 Opset* opset_import, 25 Function* functions",
    "Opset": "1 bytes domain, 2 int64 version",
    "Graph": "1 Node* node, 2 bytes name, 12 Value* output",
    "Value": "1 bytes name",
    "Node": "2 bytes* output, 4 bytes op_type, 5 Attribute* attribute, 7 bytes domain",
    "Attribute": "6 Graph g, 11 Graph* graphs",
    "Function": "1 bytes name, 7 Node* node, 9 Opset* opset_import, 10 bytes domain",
}
_Model: Any = GetMessageClass(
    describe_file("onnx.proto", "onnx", _MESSAGES, {}).message_types_by_name["Model"]
)


class OnnxOperator(NamedTuple):
    domain: str
    type: str
    version: int

    @property
    def name(self) -> str:
        return f"{self.domain}::{self.type}"


def custom_operators(file: BinaryIO) -> list[OnnxOperator]:
    """Those outside ONNX's default domain, in subgraphs and functions too. Raises ValueError."""
    model = _parse(file.read())
    opsets = [opset for owner in (*model.functions, model) for opset in owner.opset_import]
    versions = {opset.domain: opset.version for opset in opsets}
    nodes = [node for owner in (model.graph, *model.functions) for node in owner.node]
    for node in nodes:
        for attribute in node.attribute:
            nodes += (inner for graph in (attribute.g, *attribute.graphs) for inner in graph.node)
    used = {(node.domain, node.op_type) for node in nodes if node.domain not in (b"", b"ai.onnx")}
    used -= {(function.domain, function.name) for function in model.functions}
    return [
        OnnxOperator(
            domain.decode(errors="replace"), type.decode(errors="replace"), versions.get(domain, 1)
        )
        for domain, type in sorted(used)
    ]


def _parse(data: bytes) -> Any:
    try:
        model: Any = _Model.FromString(data)
        if model.ir_version and model.HasField("graph"):
            return model
    except DecodeError:
        pass
    content = sniff(data)
    if content.format == "onnx":
        raise ValueError("it is cut off or damaged")
    raise ValueError(f"it is not an ONNX model: {content.sentence}")


def lone_node_model(operator: OnnxOperator) -> bytes:
    """A model of that operator without inputs, for asking a runtime whether it knows it."""
    domain = operator.domain.encode()
    node = {"output": [b"y"], "op_type": operator.type.encode(), "domain": domain}
    graph = {"node": [node], "name": b"probe", "output": [{"name": b"y"}]}
    opset = {"domain": domain, "version": operator.version}
    return bytes(_Model(ir_version=8, graph=graph, opset_import=[opset]).SerializeToString())
