"""Compares an operator's gradients with finite differences."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lazyops._native.arrays import is_floating
from lazyops.graph import GradientSlice
from lazyops.testing.call import OpCall

Array = np.ndarray[Any, Any]

# By item size: about the cube root of the precision, where rounding and curvature err alike.
_STEPS = {2: 0.1, 4: 5e-3, 8: 1e-5}


def check_gradients(
    call: OpCall,
    *,
    inputs: Sequence[int] | None = None,
    outputs: Sequence[int] = (0,),
    step: float | None = None,
    rtol: float = 1e-2,
    atol: float = 1e-4,
    max_elements: int = 32,
) -> None:
    """Assert that the gradient rule agrees with finite differences.

    The loss is a sum of the elements of `outputs`, each with a weight of its own, so that a
    gradient in the wrong place shows. `inputs` defaults to all that hold floats. At a kink, such
    as Relu's at zero, any value between the slopes on its two sides is right.
    """
    __tracebackhide__ = True
    values = call._fed_inputs()
    if inputs is None:
        inputs = [index for index, value in enumerate(values) if _holds_floats(value)]
    if not inputs or not all(_holds_floats(values[index]) for index in inputs):
        raise ValueError(f"only inputs that hold floats have gradients to check, in {call!r}")
    results = call.run()
    if not outputs or not all(_holds_floats(results[index]) for index in outputs):
        raise ValueError(f"only outputs that hold floats have gradients to check, in {call!r}")

    random = np.random.default_rng(0)
    # Weights of one sign keep a convex operator's loss convex, which the rule for kinks needs.
    weights = {
        index: random.uniform(0.5, 1.5, results[index].shape).astype(results[index].dtype)
        for index in outputs
    }
    gradients = call.gradients(weights)
    for index in inputs:
        x = values[index]
        gradient = dense_gradient(gradients[index], x, f"input {index} of {call!r}")
        loss = _WeightedLoss(call, index, weights, results)
        positions = np.arange(x.size)
        if x.size > max_elements:
            positions = np.array([0, x.size - 1, *random.permutation(positions[1:-1])])
        for position in positions[:max_elements]:
            size = step or _STEPS[x.itemsize] * max(1, abs(float(x.flat[position])))
            below = _one_sided_slope(loss.change, x, position, -size)
            above = _one_sided_slope(loss.change, x, position, size)
            claimed = float(gradient.flat[position])
            margin = atol + rtol * abs(claimed) + loss.rounding_error / size
            # Outside the operator's domain a slope is NaN, and the other side decides.
            low, high = np.fmin(below, above) - margin, np.fmax(below, above) + margin
            if not (np.isfinite(claimed) and low <= claimed <= high):
                where = [int(axis) for axis in np.unravel_index(position, x.shape)]
                rule = "no gradient" if gradients[index] is None else f"{claimed:.6g}"
                raise AssertionError(
                    f"wrong gradient for input {index} of {call!r} at {where}, where it is"
                    f" {x.flat[position]:.6g}: the rule gives {rule}, but finite differences give"
                    f" {below:.6g} from below and {above:.6g} from above"
                )


class _WeightedLoss:
    """How a weighted sum of the outputs changes with one input."""

    def __init__(
        self, call: OpCall, index: int, weights: dict[int, Array], results: list[Any]
    ) -> None:
        self._call, self._index, self._weights, self._results = call, index, weights, results
        self.rounding_error = 0.0

    def change(self, value: Array) -> float:
        results = self._call._with_input(self._index, value).run()
        total = rounding_error = 0.0
        for output, weight in self._weights.items():
            before = self._results[output]
            # Subtracting first keeps the elements that did not move from adding any error.
            moved = results[output] != before
            difference = results[output][moved].astype(np.float64) - before[moved]
            total += float(difference @ weight[moved].astype(np.float64))
            scale = float(np.abs(before[np.isfinite(before)]).max(initial=1))
            precision = float(np.nextafter(one := np.ones((), before.dtype), one + one) - one)
            rounding_error += 4 * precision * scale * max(1, difference.size) ** 0.5
        self.rounding_error = max(self.rounding_error, rounding_error)
        return total


def _one_sided_slope(
    loss_change: Callable[[Array], float], x: Array, position: int, step: float
) -> float:
    moved = nudged(x, position, step)
    # The dtype may not hold the step exactly.
    distance = float(moved.flat[position]) - float(x.flat[position])
    if not distance:
        raise ValueError(f"a step of {abs(step)} is too small to change {x.flat[position]!r}")
    return loss_change(moved) / distance


def nudged(x: Array, position: int, step: float) -> Array:
    moved = x.copy()
    moved.flat[position] += step
    return moved


def dense_gradient(gradient: Any, x: Array, label: str) -> Array:
    """A gradient with the shape of x, whether it came dense, sparse or not at all."""
    if gradient is None:
        return np.zeros_like(x)
    if isinstance(gradient, GradientSlice):
        dense = np.zeros_like(x)
        indices, values = map(np.asarray, gradient)
        np.add.at(dense, indices, values)
        return dense
    if gradient.shape != x.shape:
        raise AssertionError(f"the gradient of {label} has shape {gradient.shape}, not {x.shape}")
    return np.asarray(gradient)


def _holds_floats(value: Any) -> bool:
    return isinstance(value, np.ndarray) and is_floating(value.dtype)
