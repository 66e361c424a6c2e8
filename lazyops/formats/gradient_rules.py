"""Turns the gradient rule of one operator into steps. lazyops.h has the grammar."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from lazyops.binary.signature import Signature, parameter_name, parse_literal, split_items

_OPERAND = re.compile(r"(\w+)(?:\?|\.\.\.)?(?:\[(\d+)\])?(\.grad)?(?:\?|\.\.\.)?")
_ASSIGNMENT = re.compile(r"([^=(]+?)\s*=\s*(?:slice\((.*)\)|(.+))")
_OPERATOR = re.compile(r"([\w:]+)\(([^;]*)(?:;(.*))?\)\s*->(.*)")


class Blobs(Protocol):
    """Says which blobs stand for the inputs and outputs of the forward operator."""

    def value(self, is_output: bool, index: int) -> str: ...
    def output_gradient(self, index: int) -> str: ...
    def input_gradient(self, index: int) -> str: ...


class Step(NamedTuple):
    """A call of an operator. If it `inherits`, it also gets the other forward attributes."""

    type: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]
    inherits: bool


def may_drop_last_output(signature: Signature, count: int) -> bool:
    # The count of variadic outputs has a meaning, such as the parts of a Split.
    is_variadic = any(name.endswith("...") for name in signature.outputs)
    return not is_variadic and count > signature.min_outputs


def statements_of(rule: str) -> list[str]:
    return [line for line in map(str.strip, rule.splitlines()) if line and line != "none"]


class Expansion:
    """The steps of a rule, and the gradient of each input: a blob, or indices and values.

    Raises ValueError on a rule that is malformed.
    """

    def __init__(
        self,
        rule: str,
        signature: Signature,
        inputs: Sequence[str],
        outputs: Sequence[str],
        blobs: Blobs,
    ) -> None:
        self.steps: list[Step] = []
        self.gradients: list[str | list[str] | None] = [None] * len(inputs)
        self._forward_names = inputs, outputs
        self._blobs = blobs
        self._inputs = positions_of(signature.inputs, len(inputs))
        self._outputs = positions_of(signature.outputs, len(outputs))
        for statement in statements_of(rule):
            if match := _OPERATOR.fullmatch(statement):
                self._add_operator(*match.groups())
            elif match := _ASSIGNMENT.fullmatch(statement):
                self._assign(*match.groups())
            else:
                raise ValueError(f"{statement!r} is neither an operator nor an assignment")

    def _add_operator(self, type: str, inputs: str, attributes: str | None, outputs: str) -> None:
        names = self._names(inputs), self._names(outputs)
        for operand in split_items(outputs):
            if not operand.startswith('"'):
                for index in self._inputs_of(operand):
                    self.gradients[index] = self._blobs.input_gradient(index)
        items = ["*"] if attributes is None else split_items(attributes)
        settings = (item.partition("=") for item in items if item != "*")
        own = {name.strip(): parse_literal(literal.strip()) for name, _, literal in settings}
        self.steps.append(Step(type, *names, own, "*" in items))

    def _assign(self, target: str, slice_parts: str | None, source: str | None) -> None:
        names = self._names(slice_parts or source or "")
        if len(names) != (2 if slice_parts else 1):
            raise ValueError(f"{slice_parts or source!r} stands for {len(names)} blobs")
        for operand in split_items(target):
            for index in self._inputs_of(operand):
                self.gradients[index] = names if slice_parts else names[0]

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
        return self._forward_names[is_output][indices[0]]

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


def positions_of(parameters: Sequence[str], count: int) -> dict[str, range]:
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
