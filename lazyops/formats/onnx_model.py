"""The custom operators that an ONNX model names, read without the onnx package or the weights."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

_VARINT, _FIXED64, _BYTES, _FIXED32 = 0, 1, 2, 5
_LONGEST_NAME = 4096

# Field numbers from onnx.proto.
_IR_VERSION, _GRAPH, _OPSET_IMPORT, _FUNCTIONS = 1, 7, 8, 25
_OPSET_DOMAIN, _OPSET_VERSION = 1, 2
_GRAPH_NODE, _GRAPH_NAME, _GRAPH_OUTPUT, _VALUE_NAME = 1, 2, 12, 1
_NODE_OUTPUT, _NODE_TYPE, _NODE_ATTRIBUTE, _NODE_DOMAIN = 2, 4, 5, 7
_ATTRIBUTE_GRAPHS = 6, 11
_FUNCTION_NAME, _FUNCTION_NODE, _FUNCTION_OPSET_IMPORT, _FUNCTION_DOMAIN = 1, 7, 9, 10


class OnnxOperator(NamedTuple):
    domain: str
    type: str
    version: int

    @property
    def name(self) -> str:
        return f"{self.domain}::{self.type}"


class _Message:
    """The fields of a protobuf message in a file. A nested one is read when asked for."""

    def __init__(self, file: BinaryIO, extent: range) -> None:
        self._file = file
        self._fields: dict[int, list[int | range]] = {}
        file.seek(extent.start)
        while file.tell() < extent.stop:
            number, wire_type = divmod(self._varint(), 8)
            if not number or wire_type not in (_VARINT, _FIXED64, _BYTES, _FIXED32):
                raise ValueError("it is not an ONNX model, or is damaged")
            value: int | range
            if wire_type == _VARINT:
                value = self._varint()
            else:
                size = self._varint() if wire_type == _BYTES else 8 if wire_type == _FIXED64 else 4
                value = range(file.tell(), file.tell() + size)
                if value.stop > extent.stop:
                    raise ValueError("it is cut off, or is not an ONNX model")
                file.seek(value.stop)
            self._fields.setdefault(number, []).append(value)

    def _varint(self) -> int:
        value = 0
        for shift in range(0, 70, 7):
            if not (byte := self._file.read(1)):
                break
            value |= (byte[0] & 0x7F) << shift
            if byte[0] < 0x80:
                return value
        raise ValueError("it is cut off, or is not an ONNX model")

    def number(self, field: int) -> int:
        return next((value for value in self._fields.get(field, ()) if isinstance(value, int)), 0)

    def text(self, field: int) -> str:
        for extent in self._extents(field):
            self._file.seek(extent.start)
            return self._file.read(min(len(extent), _LONGEST_NAME)).decode(errors="replace")
        return ""

    def messages(self, *fields: int) -> Iterator[_Message]:
        return (_Message(self._file, extent) for field in fields for extent in self._extents(field))

    def _extents(self, field: int) -> list[range]:
        return [value for value in self._fields.get(field, ()) if isinstance(value, range)]


def custom_operators(file: BinaryIO) -> list[OnnxOperator]:
    """Those outside ONNX's default domain, in subgraphs and functions too. Raises ValueError."""
    model = _Message(file, range(file.seek(0, os.SEEK_END)))
    graphs, functions = list(model.messages(_GRAPH)), list(model.messages(_FUNCTIONS))
    if not graphs or not model.number(_IR_VERSION):
        raise ValueError("it is not an ONNX model")
    opsets = [each for function in functions for each in function.messages(_FUNCTION_OPSET_IMPORT)]
    opsets += model.messages(_OPSET_IMPORT)
    versions = {opset.text(_OPSET_DOMAIN): opset.number(_OPSET_VERSION) for opset in opsets}
    nodes = [node for graph in graphs for node in graph.messages(_GRAPH_NODE)]
    nodes += (node for function in functions for node in function.messages(_FUNCTION_NODE))
    used = set()
    while nodes:
        node = nodes.pop()
        used.add((node.text(_NODE_DOMAIN), node.text(_NODE_TYPE)))
        for attribute in node.messages(_NODE_ATTRIBUTE):
            for graph in attribute.messages(*_ATTRIBUTE_GRAPHS):
                nodes += graph.messages(_GRAPH_NODE)
    used -= {(each.text(_FUNCTION_DOMAIN), each.text(_FUNCTION_NAME)) for each in functions}
    return [
        OnnxOperator(domain, type, versions.get(domain, 1))
        for domain, type in sorted(used)
        if domain not in ("", "ai.onnx")
    ]


def lone_node_model(operator: OnnxOperator) -> bytes:
    """A model of that operator without inputs, for asking a runtime whether it knows it."""
    node = {_NODE_OUTPUT: "y", _NODE_TYPE: operator.type, _NODE_DOMAIN: operator.domain}
    graph = {_GRAPH_NODE: node, _GRAPH_NAME: "probe", _GRAPH_OUTPUT: {_VALUE_NAME: "y"}}
    opset = {_OPSET_DOMAIN: operator.domain, _OPSET_VERSION: operator.version}
    return _encode({_IR_VERSION: 8, _GRAPH: graph, _OPSET_IMPORT: opset})


def _encode(value: object) -> bytes:
    if isinstance(value, int):
        return (
            bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _encode(value >> 7)
        )
    if not isinstance(value, dict):
        return str(value).encode()
    encoded = b""
    for number, member in value.items():
        payload = _encode(member)
        if isinstance(member, int):
            encoded += _encode(number << 3 | _VARINT) + payload
        else:
            encoded += _encode(number << 3 | _BYTES) + _encode(len(payload)) + payload
    return encoded
