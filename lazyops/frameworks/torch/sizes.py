"""Symbolic output sizes from a shape rule, which knows only numbers.

The rule is tried on other values of each symbol. An output size stays symbolic if one formula
gives it at all of them. Otherwise the symbols that it depends on are fixed with a guard.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from functools import partial
from typing import Any, NamedTuple

from lazyops.errors import OpError
from lazyops.frameworks.bridge import Type

Rule = Callable[[Sequence[Type]], list[Type]]
Term = Callable[[Sequence[Type]], Any]

# As many values in a row are tried, so every remainder of such a divisor is seen.
_LARGEST_STRIDE = 32
# Stands for a size that depends on data, and so has no example.
_ANY_SIZE = 64


class _Sample(NamedTuple):
    values: dict[Any, int]
    inputs: list[Type]
    outputs: list[Type]


def example_types(inputs: Sequence[Type]) -> list[Type]:
    """With each symbolic size at the value that it is being traced with. It adds no guard."""
    return _evaluate(inputs, _symbols_in(inputs)[0])


def symbolic_types(rule: Rule, inputs: Sequence[Type]) -> list[Type]:
    example, sizes = _symbols_in(inputs)
    concrete = _evaluate(inputs, example)
    first = _Sample({}, concrete, rule(concrete))

    def attempt(changes: dict[Any, int]) -> Iterator[_Sample]:
        changed = _evaluate(inputs, example | changes)
        try:
            outputs = rule(changed)
        except OpError:
            return
        yield _Sample(changes, changed, outputs)

    groups = list(_free_groups(example, sizes, attempt))
    while True:
        samples = [first, *itertools.chain(*groups)]
        # All at once, and each by another amount, tells a product from its look-alikes.
        for shift in range(3 if len(groups) > 1 else 0):
            chosen = (group[(shift + 2 * i) % len(group)] for i, group in enumerate(groups))
            samples += attempt(
                {key: value for each in chosen for key, value in each.values.items()}
            )
        try:
            return _explain(samples, inputs)
        except _Unexplained as failure:
            # From the last input on, since weights change less often than what they are applied to.
            culprit = next(filter(failure.differs_in, reversed(groups)), groups[-1])
        groups.remove(culprit)
        for symbol in culprit[0].values:
            int(sizes[symbol])


class _Unexplained(Exception):
    """No formula gives what `read` takes from the outputs."""

    def __init__(self, read: Callable[[Sequence[Type]], object], first: _Sample) -> None:
        self._read, self._usual = read, read(first.outputs)

    def differs_in(self, samples: list[_Sample]) -> bool:
        return any(self._read(each.outputs) != self._usual for each in samples)


def _explain(samples: list[_Sample], inputs: Sequence[Type]) -> list[Type]:
    def size_at(index: int, axis: int) -> Any:
        read = partial(_product, index, axis, axis + 1)
        if formula := _find_formula(samples, [read(each.outputs) for each in samples]):
            return formula(inputs)
        raise _Unexplained(read, samples[0])

    kinds = _kinds(samples[0].outputs)
    if any(_kinds(each.outputs) != kinds for each in samples):
        raise _Unexplained(_kinds, samples[0])
    return [
        (dtype, tuple(size_at(index, axis) for axis in range(rank)))
        for index, (dtype, rank) in enumerate(kinds)
    ]


def _symbols_in(inputs: Sequence[Type]) -> tuple[dict[Any, int], dict[Any, Any]]:
    """The example value of each symbol, and the symbol as a size."""
    example: dict[Any, int] = {}
    sizes: dict[Any, Any] = {}
    for size in (size for _, shape in inputs for size in shape if not isinstance(size, int)):
        environment = size.node.shape_env
        for symbol in sorted(size.node.expr.free_symbols - sizes.keys(), key=str):
            hint = environment.backed_var_to_val.get(symbol)
            example[symbol] = _ANY_SIZE if hint is None else int(hint)
            sizes[symbol] = environment.create_symintnode(symbol, hint=hint and int(hint))
    return example, sizes


def _evaluate(inputs: Sequence[Type], values: dict[Any, int]) -> list[Type]:
    def number(size: Any) -> int:
        return size if isinstance(size, int) else int(size.node.expr.xreplace(values))

    return [(dtype, tuple(map(number, shape))) for dtype, shape in inputs]


def _free_groups(
    example: dict[Any, int],
    sizes: dict[Any, Any],
    attempt: Callable[[dict[Any, int]], Iterator[_Sample]],
) -> Iterator[list[_Sample]]:
    """The samples of each symbol that can change, alone or tied to others. The rest are fixed."""
    left = list(example)
    for count in range(1, len(example) + 1):
        for group in itertools.combinations(left, count):
            now = example[group[0]]
            if any(symbol not in left or example[symbol] != now for symbol in group):
                continue
            in_a_row = range(now + 1, now + 1 + _LARGEST_STRIDE)
            values = dict.fromkeys(
                [2 * now, 3 * now, *in_a_row, 2, 3, now - 1, 1024 * now + 1, 1024 * now]
            )
            changes = (dict.fromkeys(group, value) for value in values if 1 < value != now)
            samples = [sample for change in changes for sample in attempt(change)]
            if len(samples) > 1:
                for symbol in group:
                    bool(sizes[symbol] == sizes[group[0]])  # Asking is what makes torch guard it.
                    left.remove(symbol)
                yield samples
    for symbol in left:
        int(sizes[symbol])


def _kinds(types: Sequence[Type]) -> list[tuple[str, int]]:
    return [(dtype, len(shape)) for dtype, shape in types]


def _product(index: int, begin: int, end: int, types: Sequence[Type]) -> Any:
    return math.prod(types[index][1][begin:end])


def _total(axis: int, types: Sequence[Type]) -> Any:
    return sum(shape[axis] for _, shape in types)


def _terms(inputs: Sequence[Type]) -> Iterator[Term]:
    """The products of neighbouring axes, and the sum of an axis over all the inputs."""
    for index, (_, shape) in enumerate(inputs):
        for begin, end in itertools.combinations(range(len(shape) + 1), 2):
            yield partial(_product, index, begin, end)
    for axis in range(min((len(shape) for _, shape in inputs), default=0)):
        yield partial(_total, axis)


def _find_formula(samples: list[_Sample], results: list[int]) -> Term | None:
    """The simplest `(term * factor + offset) // divisor` that gives every result."""
    if len(set(results)) == 1:
        return lambda inputs: results[0]
    lines = [
        (line, term)
        for term in _terms(samples[0].inputs)
        if (line := _fit([term(each.inputs) for each in samples], results))
    ]
    if not lines:
        return None
    (divisor, factor, offset), term = min(lines, key=lambda each: tuple(map(abs, each[0])))
    return lambda inputs: (term(inputs) * factor + offset) // divisor


def _fit(xs: list[int], ys: list[int]) -> tuple[int, int, int] | None:
    points = sorted(zip(xs, ys, strict=True))
    (x_low, y_low), (x_high, y_high) = points[0], points[-1]
    if x_low == x_high:
        return None
    exact = Fraction(y_high - y_low, x_high - x_low)
    for slope, is_rounded in ((exact, False), (exact.limit_denominator(_LARGEST_STRIDE), True)):
        offsets = [slope.denominator * y - slope.numerator * x for x, y in points]
        # Any other spread would leave no offset that fits, or several.
        if max(offsets) - min(offsets) == (slope.denominator - 1 if is_rounded else 0):
            return slope.denominator, slope.numerator, max(offsets)
    return None
