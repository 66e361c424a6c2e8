"""An operator's gradient rule as calls of other operators, for a framework to make."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from lazyops.errors import OpError
from lazyops.formats.gradient_rules import Expansion, Step, may_drop_last_output
from lazyops.frameworks.bridge import Bridge


class Call(NamedTuple):
    type: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]
    # If every output is the finished gradient of a forward input: which. Their types are then
    # known without a shape rule.
    gradients_of: list[int] | None


class Backward:
    """The calls that give the gradients of the `wanted` inputs. Raises OpError without a rule."""

    def __init__(self, bridge: Bridge, attributes: Mapping[str, Any], wanted: Sequence[bool]):
        self._bridge, self._attributes = bridge, attributes
        inputs = [self.value(False, index) for index in range(len(wanted))]
        outputs = [self.value(True, index) for index in range(bridge.num_outputs)]
        self._forward = inputs + outputs
        steps, gradients = self._expand(inputs, outputs)
        self._results = [
            name if is_wanted else None for name, is_wanted in zip(gradients, wanted, strict=True)
        ]
        self.calls: list[Call] = []
        needed = set(filter(None, self._results))
        finished = {name: index for index, name in enumerate(gradients) if name}
        for step in reversed(steps):
            if not needed.isdisjoint(step.outputs):
                self.calls.insert(0, self._plan(step, needed, finished))
                needed = needed.difference(step.outputs).union(step.inputs)
            finished = {name: at for name, at in finished.items() if name not in step.outputs}
        self._seeds = [self.output_gradient(index) for index in range(len(outputs))]
        if unknown := needed.difference(self._forward, self._seeds):
            raise self._malformed(f"it reads {min(unknown)!r}, which nothing has written")
        self._saved = [name for name in self._forward if name in needed]
        # Whether each output's gradient counts.
        self.reads_gradient = [name in needed for name in self._seeds]

    def select_saved(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> list[Any]:
        """The values of the forward call that `run` needs."""
        values = dict(zip(self._forward, [*inputs, *outputs], strict=True))
        return [values[name] for name in self._saved]

    def run(
        self,
        saved: Sequence[Any],
        output_gradients: Sequence[Any],
        perform: Callable[[Call, list[Any]], Sequence[Any]],
    ) -> list[Any]:
        """The gradient of each input, or None."""
        values = dict(zip(self._saved + self._seeds, [*saved, *output_gradients], strict=True))
        for call in self.calls:
            results = perform(call, [values[name] for name in call.inputs])
            values.update(zip(call.outputs, results, strict=True))
        return [values[name] if name else None for name in self._results]

    def _expand(self, inputs: list[str], outputs: list[str]) -> tuple[list[Step], list[str | None]]:
        operator = self._bridge.operator
        rule = operator.gradient_rule(len(inputs), len(outputs), self._attributes)
        if rule is None:
            raise OpError(
                f"{self._bridge.name} has no gradient rule: add `.gradient` to its LZ_OPERATOR, "
                'such as "none" if there is nothing to differentiate'
            )
        try:
            expansion = Expansion(rule, operator.signature, inputs, outputs, self)
        except ValueError as error:
            raise self._malformed(str(error)) from None
        steps, gradients = expansion.steps, list[str | None]()
        for like, gradient in zip(inputs, expansion.gradients, strict=True):
            if isinstance(gradient, list):
                steps.append(Step("SparseToDense", [*gradient, like], [f"{like}.dense"], {}, False))
            gradients.append(f"{like}.dense" if isinstance(gradient, list) else gradient)
        return steps, gradients

    def _plan(self, step: Step, needed: set[str], finished: dict[str, int]) -> Call:
        signature = Bridge(step.type, self._bridge.engine, len(step.outputs)).signature
        outputs = step.outputs
        if outputs[-1] not in needed and may_drop_last_output(signature, len(outputs)):
            outputs = outputs[:-1]
        given = {**(self._attributes if step.inherits else {}), **step.attributes}
        attributes = {
            each.name: given[each.name] for each in signature.attributes if each.name in given
        }
        are_finished = all(name in finished for name in outputs)
        gradients_of = [finished[name] for name in outputs] if are_finished else None
        return Call(step.type, step.inputs, outputs, attributes, gradients_of)

    def _malformed(self, cause: str) -> OpError:
        return OpError(f"{self._bridge.name} has a malformed gradient rule: {cause}")

    # The names that an Expansion asks for.

    def value(self, is_output: bool, index: int) -> str:
        return f"{'output' if is_output else 'input'} {index}"

    def output_gradient(self, index: int) -> str:
        return f"output {index}.grad"

    def input_gradient(self, index: int) -> str:
        return f"input {index}.grad"
