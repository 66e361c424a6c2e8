"""The `Python` operator, which calls a function on blobs, and its gradient."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from lazyops import op
from lazyops.errors import OpError
from lazyops.formats.arguments import attributes_of
from lazyops.formats.dtypes import to_dtype
from lazyops.formats.messages import OperatorDef
from lazyops.graph.python_op import PythonFunctions, functions_for
from lazyops.runtime import Workspace

_PARAMETERS = (
    "(inputs...; string token, ints grad_output_indices?, ints grad_input_indices?) -> outputs..."
)


class Tensor:
    """A blob during one call. What the function changes is stored when it returns."""

    def __init__(self, workspace: Workspace, name: str, is_output: bool) -> None:
        self._workspace, self._name, self._is_output = workspace, name, is_output
        self._value: Any = None
        self._original: bytes | None = None

    @property
    def data(self) -> Any:
        """The array, to read or to write in place."""
        if self._value is None:
            if self._name not in self._workspace:
                raise OpError(f"Python: {self._name!r} has no value: feed, reshape or init it")
            self._value = self._workspace[self._name]
            if not self._is_output:
                self._original = self._content()
        return self._value

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(np.shape(self.data))

    def fetch(self) -> Any:
        return self.data.copy() if isinstance(self.data, np.ndarray) else self.data

    def feed(self, value: Any) -> None:
        self._workspace[self._name] = value
        self._value = None

    def reshape(self, shape: Sequence[int]) -> None:
        """Keep the elements if their number stays. Otherwise start from zeros."""
        has_value = self._value is not None or self._name in self._workspace
        old = self.data if has_value else None
        if not isinstance(old, np.ndarray):
            self._replace(np.zeros(shape, np.float32))
        elif old.size == np.prod(shape):
            self._replace(old.reshape(shape))
        else:
            self._replace(np.zeros(shape, old.dtype))

    def init(self, shape: Sequence[int], data_type: int) -> None:
        """Start from zeros of a `TensorProto` data type."""
        dtype = to_dtype(data_type)
        self._replace(np.full(shape, b"", object) if dtype.hasobject else np.zeros(shape, dtype))

    def _replace(self, value: Any) -> None:
        self._value, self._is_output = value, True

    def _content(self) -> bytes | None:
        return self._value.tobytes() if isinstance(self._value, np.ndarray) else None

    def _store(self) -> None:
        # Storing an input that was only read could undo the write of another thread.
        if self._value is not None and (self._is_output or self._content() != self._original):
            self._workspace[self._name] = self._value


def _create_step(workspace: Workspace, op_def: OperatorDef) -> Callable[[], None]:
    functions = _functions(attributes_of(op_def))
    source = functions.forward if op_def.type == "Python" else functions.gradient
    if source is None:
        raise OpError("PythonGradient: the operator was made without a gradient function")
    function = source[0](*source[1], **source[2]) if isinstance(source, tuple) else source
    extra = (workspace,) if functions.pass_workspace else ()
    inputs, outputs = list(op_def.input), list(op_def.output)

    def step() -> None:
        tensors = {name: Tensor(workspace, name, name in outputs) for name in inputs + outputs}
        function([tensors[name] for name in inputs], [tensors[name] for name in outputs], *extra)
        for tensor in tensors.values():
            tensor._store()

    return step


def _functions(attributes: Mapping[str, Any]) -> PythonFunctions:
    token = attributes.get("token")
    if not isinstance(token, str | bytes):
        raise OpError("Python: it needs the token of a function: add it with net.Python(function)")
    return functions_for(token if isinstance(token, str) else token.decode(errors="replace"))


def _gradient_rule(num_inputs: int, num_outputs: int, attributes: Mapping[str, Any]) -> str | None:
    if not num_inputs:
        return "none"
    if _functions(attributes).gradient is None:
        return None
    given = attributes.get("grad_output_indices") or range(num_outputs)
    wanted = attributes.get("grad_input_indices") or range(num_inputs)
    inputs = ["inputs...", "outputs...", *(f"outputs[{index}].grad" for index in given)]
    outputs = [f"inputs[{index}].grad" for index in wanted]
    return f"PythonGradient({', '.join(inputs)}) -> {', '.join(outputs)}"


def python(*inputs: Any, **attributes: Any) -> None:
    """Calls a Python function with its input and output blobs."""
    raise OpError("Python: it runs only in a net; elsewhere, call the function itself")


def python_gradient(*inputs: Any, **attributes: Any) -> None:
    """Calls a Python operator's gradient function with its inputs, outputs and their gradients."""
    raise OpError("PythonGradient: it runs only in a net; elsewhere, call the function itself")


vars(python)["create_step"] = vars(python_gradient)["create_step"] = _create_step
op(f"Python{_PARAMETERS}", gradient=_gradient_rule)(python)
op(f"PythonGradient{_PARAMETERS}")(python_gradient)
