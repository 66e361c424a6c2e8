"""A native operator as a framework sees it: a signature at once, and a kernel at the first call."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from lazyops._native import engine as native
from lazyops.binary.signature import Signature
from lazyops.errors import LoadError, OpError
from lazyops.registry import default_registry
from lazyops.registry.table import wildcard_for

# The name of a dtype, and a shape.
Type = tuple[str, tuple[Any, ...]]
# Attributes as a key.
Frozen = tuple[tuple[str, Any], ...]


class Bridge:
    """One operator of the default registry, with a fixed number of outputs."""

    def __init__(self, name: str, engine: str, num_outputs: int | None) -> None:
        if not (isinstance(name, str) and isinstance(engine, str)):
            raise TypeError(f"an operator's name and engine are strings, got {name!r}, {engine!r}")
        self.name, self.engine = name, engine
        self.signature = signature = _read_signature(name, engine) or self._load().signature
        self.num_outputs = signature.min_outputs if num_outputs is None else num_outputs
        if not signature.outputs:
            raise OpError(f"{name} has no outputs, so a framework would never run it")
        if type(self.num_outputs) is not int or not (
            max(signature.min_outputs, 1) <= self.num_outputs <= signature.max_outputs
        ):
            raise OpError(
                f"{name} has the outputs ({', '.join(signature.outputs)}), "
                f"so num_outputs cannot be {self.num_outputs!r}"
            )

    @cached_property
    def operator(self) -> native.Operator:
        operator = self._load()
        if operator.signature.text != self.signature.text:
            raise OpError(
                f"{self.name} was read as {self.signature.text}, but the library that loaded has "
                f"{operator.signature.text}: register that library first"
            )
        return operator

    def _load(self) -> native.Operator:
        operator = default_registry.lookup(self.name, self.engine)
        if not isinstance(operator, native.Operator):
            raise OpError(
                f"{self.name} is not a native operator: write it against lazyops.h "
                "(`lazyops new` starts one)"
            )
        return operator

    def try_types(self, inputs: Sequence[Type], attributes: Mapping[str, Any]) -> list[Type] | None:
        return self.operator.infer(inputs, self.num_outputs, attributes, True)

    def output_types(self, inputs: Sequence[Type], attributes: Mapping[str, Any]) -> list[Type]:
        types = self.try_types(inputs, attributes)
        if types is not None:
            return types
        if self.operator.has_shape_rule:
            raise OpError(
                f"{self.name} cannot be traced, since its shapes depend on the values of an input: "
                "give those as an attribute, if it has one for them"
            )
        raise OpError(
            f"{self.name} cannot be traced, since it has no shape rule: add `.infer` to its "
            "LZ_OPERATOR, such as `.infer = lz_like_input`"
        )


def freeze(attributes: Mapping[str, Any]) -> Frozen:
    """Without those that are None, and with tuples and Python's own numbers."""

    def plain(value: Any) -> Any:
        value = value.tolist() if hasattr(value, "tolist") else value
        return tuple(map(plain, value)) if isinstance(value, list | tuple) else value

    return tuple((key, plain(each)) for key, each in sorted(attributes.items()) if each is not None)


def _read_signature(name: str, engine: str) -> Signature | None:
    """From the manifest that a lookup would come to. None where only a lookup can tell."""
    registry = default_registry
    registry.libraries(installed=True)
    found: dict[tuple[str, str], str] = {}
    for row in registry.table.about(name, wildcard_for(name), None):
        library = registry.view(row)
        with contextlib.suppress(LoadError):
            declared = library.describe() if row.state != "failed" else None
            for key in {(name, engine), (name, "")}.intersection(declared or ()):
                if not declared or library.kind not in (None, "native"):
                    return None
                found.setdefault(key, declared[key].signature)
        if (name, engine) in found:
            break
    text = found.get((name, engine)) or found.get((name, ""))
    try:
        return Signature(text) if text else None
    except ValueError:
        return None
