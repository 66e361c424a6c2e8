"""Turns the gradient rule of one operator into operators. lazyops.h has the grammar."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, Protocol

from lazyops.binary.signature import Signature, parameter_name, parse_literal, split_items
from lazyops.formats.arguments import fill_argument
from lazyops.formats.messages import OperatorDef
from lazyops.graph.references import GradientSlice

Gradient = str | GradientSlice

_OPERAND = re.compile(r"(\w+)(?:\?|\.\.\.)?(?:\[(\d+)\])?(\.grad)?(?:\?|\.\.\.)?")
_ASSIGNMENT = re.compile(r"([^=(]+?)\s*=\s*(?:slice\((.*)\)|(.+))")
_OPERATOR = re.compile(r"([\w:]+)\(([^;]*)(?:;(.*))?\)\s*->(.*)")


class Blobs(Protocol):
    """Says which blobs stand for the inputs and outputs of the forward operator."""

    def value(self, is_output: bool, index: int) -> str: ...
    def output_gradient(self, index: int) -> str: ...
    def input_gradient(self, index: int) -> str: ...


def gradient_operator(
    forward: Any, type: str, inputs: Sequence[str], outputs: Sequence[str]
) -> Any:
    """An operator of the backward pass, on the device of `forward`."""
    op_def = OperatorDef(type=type, name="", input=inputs, output=outputs, is_gradient_op=True)
    if forward.HasField("device_option"):
        op_def.device_option.CopyFrom(forward.device_option)
    return op_def


def statements_of(rule: str) -> list[str]:
    return [line for line in map(str.strip, rule.splitlines()) if line and line != "none"]


class Expansion:
    """The operators of a rule, and the gradient that it gives each input.

    Raises ValueError on a rule that is malformed.
    """

    def __init__(self, rule: str, signature: Signature, forward: Any, blobs: Blobs) -> None:
        self.op_defs: list[Any] = []
        self.gradients: list[Gradient | None] = [None] * len(forward.input)
        self._forward = forward
        self._blobs = blobs
        self._inputs = _positions(signature.inputs, len(forward.input))
        self._outputs = _positions(signature.outputs, len(forward.output))
        for statement in statements_of(rule):
            if match := _OPERATOR.fullmatch(statement):
                self._add_operator(*match.groups())
            elif match := _ASSIGNMENT.fullmatch(statement):
                self._assign(*match.groups())
            else:
                raise ValueError(f"{statement!r} is neither an operator nor an assignment")

    def _add_operator(self, type: str, inputs: str, attributes: str | None, outputs: str) -> None:
        input_names = self._names(inputs)
        op_def = gradient_operator(self._forward, type, input_names, self._names(outputs))
        for operand in split_items(outputs):
            if not operand.startswith('"'):
                for index in self._inputs_of(operand):
                    self.gradients[index] = self._blobs.input_gradient(index)
        if self._forward.HasField("engine"):
            op_def.engine = self._forward.engine
        items = ["*"] if attributes is None else split_items(attributes)
        for name, _, literal in (item.partition("=") for item in items if item != "*"):
            fill_argument(op_def.arg.add(), name.strip(), parse_literal(literal.strip()))
        if "*" in items:
            own = {argument.name for argument in op_def.arg}
            op_def.arg.extend(arg for arg in self._forward.arg if arg.name not in own)
        self.op_defs.append(op_def)

    def _assign(self, target: str, slice_parts: str | None, source: str | None) -> None:
        names = self._names(slice_parts or source or "")
        if len(names) != (2 if slice_parts else 1):
            raise ValueError(f"{slice_parts or source!r} stands for {len(names)} blobs")
        for operand in split_items(target):
            for index in self._inputs_of(operand):
                self.gradients[index] = GradientSlice(*names) if slice_parts else names[0]

    def _inputs_of(self, operand: str) -> Sequence[int]:
        is_output, indices, is_gradient = self._locate(operand)
        if is_output or not is_gradient:
            raise ValueError(f"only an input's gradient can be written, not {operand!r}")
        return indices

    def _names(self, operands: str) -> list[str]:
        names = []
        for operand in split_items(operands):
            if operand.startswith('"'):
                names.append(re.sub(r"\{(.*?)\}", self._spell, operand[1:-1]))
            else:
                is_output, indices, is_gradient = self._locate(operand)
                names += [self._name(is_output, index, is_gradient) for index in indices]
        return names

    def _name(self, is_output: bool, index: int, is_gradient: bool) -> str:
        if not is_gradient:
            return self._blobs.value(is_output, index)
        if is_output:
            return self._blobs.output_gradient(index)
        earlier = self.gradients[index]
        return earlier if isinstance(earlier, str) else self._blobs.input_gradient(index)

    def _spell(self, match: re.Match[str]) -> str:
        is_output, indices, is_gradient = self._locate(match[1])
        if len(indices) != 1:
            raise ValueError(f"{match[0]} stands for {len(indices)} blobs")
        if is_gradient:
            return self._name(is_output, indices[0], is_gradient)
        return str((self._forward.output if is_output else self._forward.input)[indices[0]])

    def _locate(self, operand: str) -> tuple[bool, Sequence[int], bool]:
        """Whether it is an output, its positions, and whether its gradient is meant."""
        match = _OPERAND.fullmatch(operand)
        if not match or (match[1] not in self._inputs and match[1] not in self._outputs):
            raise ValueError(f"{operand!r} is not an input or output in the signature")
        is_output = match[1] not in self._inputs
        indices = (self._outputs if is_output else self._inputs)[match[1]]
        if match[2] is not None:
            indices = indices[int(match[2]) : int(match[2]) + 1]
        return is_output, indices, match[3] is not None


def _positions(parameters: Sequence[str], count: int) -> dict[str, range]:
    """Required parameters are served first, then optional ones in order, then the variadic one."""
    spare = count - sum(map(str.isidentifier, parameters))
    optional = min(spare, sum(parameter.endswith("?") for parameter in parameters))
    variadic = spare - optional
    positions, start = {}, 0
    for parameter in parameters:
        taken = variadic if parameter.endswith("...") else 1
        if parameter.endswith("?"):
            taken, optional = int(optional > 0), optional - 1
        positions[parameter_name(parameter)] = range(start, start + taken)
        start += taken
    return positions
