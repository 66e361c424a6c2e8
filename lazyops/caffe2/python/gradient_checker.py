"""Numerical checks of the gradients of operators and nets."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from lazyops.caffe2.proto.caffe2_pb2 import DeviceOption, OperatorDef
from lazyops.caffe2.python import core, workspace
from lazyops.caffe2.python.device_checker import call_on
from lazyops.runtime.shapes import infer_shapes
from lazyops.testing.call import Backward, OpCall, fetch_gradient
from lazyops.testing.gradients import Array, dense_gradient, nudged
from lazyops.testing.reference import as_array


def getGradientForOp(op: OperatorDef) -> tuple[list[OperatorDef], list[Any]]:
    return core.GradientRegistry.GetGradientForOp(op, [f"{name}_grad" for name in op.output])


class GradientChecker:
    def __init__(
        self,
        stepsize: float,
        threshold: float,
        device_option: DeviceOption | None = None,
        workspace_name: str = "gradient_check",
        input_device_options: Mapping[str, DeviceOption] | None = None,
    ) -> None:
        self._stepsize, self._threshold = stepsize, threshold
        self._device_option = device_option

    def CheckSimple(
        self,
        op: OperatorDef,
        inputs: Sequence[Any],
        input_to_check: int,
        outputs_with_grads: Sequence[int],
        grad_ops: Sequence[OperatorDef] | None = None,
        input_device_options: Mapping[str, DeviceOption] | None = None,
        ensure_outputs_are_inferred: bool = False,
    ) -> tuple[bool, Array, Array]:
        """Whether the gradient agrees with its estimate, then the two of them."""
        call = call_on(self._device_option, op, inputs)
        if ensure_outputs_are_inferred:
            assert_shapes_are_inferred(call, call.run())
        backward = None
        if grad_ops is not None:
            checked = op.input[input_to_check]
            backward = grad_ops, [f"{name}_grad" if name == checked else None for name in op.input]
        gradient, estimate = _estimate_squared_loss_gradient(
            call, input_to_check, outputs_with_grads, self._stepsize, backward
        )
        agree = np.allclose(gradient, estimate, rtol=self._threshold, atol=self._threshold)
        return agree, gradient, estimate


class NetGradientChecker:
    """Runs in the current workspace, where a model's parameters are."""

    @staticmethod
    def Check(
        net: core.Net,
        outputs_with_grad: Sequence[str],
        input_values: Mapping[str, Any],
        input_to_check: str,
        step_size: float = 0.0001,
        threshold: float = 0.05,
        print_net: bool = True,
    ) -> None:
        """Assert that one input's gradient of the sum of some outputs matches its estimate."""
        (gradient,) = _run_with_gradients(net, outputs_with_grad, input_values, [input_to_check])

        def loss(value: Array) -> float:
            workspace.FeedBlob(input_to_check, value)
            workspace.RunNetOnce(net)
            return sum(float(output.sum()) for output in workspace.FetchBlobs(outputs_with_grad))

        x = input_values[input_to_check]
        estimate = np.reshape(_central_differences(loss, x, range(x.size), step_size), x.shape)
        workspace.FeedBlob(input_to_check, x)
        _assert_close(gradient, estimate, threshold, f"the gradient of {input_to_check}")

    @staticmethod
    def CompareNets(
        nets: Sequence[core.Net],
        outputs: Sequence[Sequence[str]],
        outputs_with_grad_ids: Sequence[int],
        inputs_with_grads: Sequence[str],
        input_values: Mapping[str, Any] | None = None,
        threshold: float = 0.0000001,
        print_net_images: bool = False,
    ) -> None:
        """Assert that the nets give the same outputs and gradients."""
        results = []
        for net, names in zip(nets, outputs, strict=True):
            losses = [names[index] for index in outputs_with_grad_ids]
            gradients = _run_with_gradients(net, losses, input_values or {}, inputs_with_grads)
            results.append(workspace.FetchBlobs(names) + gradients)
        labels = [*outputs[0], *(f"the gradient of {name}" for name in inputs_with_grads)]
        for result in results[1:]:
            for label, first, other in zip(labels, results[0], result, strict=True):
                _assert_close(other, first, threshold, label)


def assert_shapes_are_inferred(
    call: OpCall, outputs: Sequence[Any], *, may_give_up: bool = False
) -> None:
    """Shape inference, which does not see the values of floats, must foresee these outputs."""
    __tracebackhide__ = True
    inputs = call._new_workspace()
    for name, value in zip(call.op_def.input, call._fed_inputs(), strict=True):
        inputs[name] = np.ones_like(value) if as_array(value).dtype.kind == "f" else value
    inferred = infer_shapes([call.op_def], inputs, call._registry)
    for name, output in zip(call.op_def.output, outputs, strict=True):
        if may_give_up and name not in inferred:
            continue
        if isinstance(output, np.ndarray) and inferred.get(name) != (output.shape, output.dtype):
            raise AssertionError(
                f"{name!r} of {call!r} is {output.dtype}{list(output.shape)},"
                f" but inference gave {inferred.get(name)}"
            )


def _estimate_squared_loss_gradient(
    call: OpCall, index: int, outputs: Sequence[int], step: float, backward: Backward | None = None
) -> tuple[Array, Array]:
    """An input's gradient by the rule and by central differences, for half the sum of squares.

    Unless CAFFE2_FULL_GRAD_CHECK is 1, only the first and the last three elements are estimated,
    and the rest are the rule's.
    """

    def loss(value: Array) -> float:
        results = call._with_input(index, value).run()
        return sum(float(np.square(results[out], dtype=np.float64).sum()) for out in outputs) / 2

    x, results = call._fed_inputs()[index], call.run()
    seeds = {output: results[output] for output in outputs}
    claimed = call._gradients(seeds, backward or call._backward(outputs))[index]
    if claimed is None:
        raise AssertionError(f"input {index} of {call!r} has no gradient")
    gradient = dense_gradient(claimed, x, f"input {index} of {call!r}")
    positions = list(range(x.size))
    if os.environ.get("CAFFE2_FULL_GRAD_CHECK") != "1":
        del positions[3:-3]
    estimate = gradient.copy()
    estimate.flat[positions] = _central_differences(loss, x, positions, step)
    return gradient, estimate


def _central_differences(
    loss: Callable[[Array], float], x: Array, positions: Iterable[int], step: float
) -> list[float]:
    return [
        (loss(nudged(x, position, step)) - loss(nudged(x, position, -step))) / (2 * step)
        for position in positions
    ]


def _run_with_gradients(
    net: core.Net, losses: Sequence[str], values: Mapping[str, Any], inputs: Sequence[str]
) -> list[Array]:
    trained = net.Clone(f"{net.Name()}_copy")
    gradient_of = trained.AddGradientOperators([core.BlobReference(name) for name in losses])
    blobs = workspace.current()
    blobs.update(values)
    workspace.RunNetOnce(trained)
    return [
        dense_gradient(
            fetch_gradient(blobs, gradient_of.get(core.BlobReference(name))), blobs[name], name
        )
        for name in inputs
    ]


def _assert_close(actual: Array, expected: Array, threshold: float, label: str) -> None:
    np.testing.assert_allclose(actual, expected, rtol=threshold, atol=threshold, err_msg=label)
