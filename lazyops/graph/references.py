"""What building a net hands back: the names of blobs and of gradients."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, Self


class Origin(Protocol):
    """What a reference needs of its net: attributes that add operators."""

    def __getattr__(self, op_type: str) -> Any: ...


class BlobReference(str):
    """The full name of a blob, which no name scope prefixes again.

    `blob.Op(more_inputs, outputs)` adds an operator to the net that it came from.
    """

    net: Origin | None = None

    def __new__(cls, name: str | bytes, net: Origin | None = None) -> Self:
        self = str.__new__(cls, name.decode() if isinstance(name, bytes) else name)
        self.net = net
        return self

    def __add__(self, suffix: str) -> BlobReference:
        if not isinstance(suffix, str):
            return NotImplemented
        return BlobReference(f"{self}{suffix}", self.net)

    def __radd__(self, prefix: str) -> BlobReference:
        if not isinstance(prefix, str):
            return NotImplemented
        return BlobReference(f"{prefix}{self}", self.net)

    def __repr__(self) -> str:
        return f"BlobReference({str(self)!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return BlobReference, (str(self),)  # A name should not drag its whole net along.

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        if not op_type[:1].isupper():
            raise AttributeError(f"'BlobReference' object has no attribute {op_type!r}")
        if self.net is None:
            raise AttributeError(f"cannot add {op_type}: blob '{self}' belongs to no net")
        add = getattr(self.net, op_type)

        def add_with_this_input(inputs: Any = (), *outputs: Any, **keywords: Any) -> Any:
            others = [inputs] if isinstance(inputs, str | bytes) else inputs or ()
            return add([self, *others], *outputs, **keywords)

        return add_with_this_input

    def __dir__(self) -> list[str]:
        """Also the operators that its net lists. Whether that loads them is up to the net."""
        operators = (name for name in dir(self.net) if name[:1].isupper())
        return sorted({*super().__dir__(), *(set(operators) - set(dir(type(self.net))))})

    # Caffe2's programs call these on the results of every layer, so a subclass will not do.

    def Net(self) -> Origin | None:
        return self.net

    def GetNameScope(self) -> str:
        return self[: self.rfind("/") + 1]

    def GetUnscopedName(self) -> str:
        return self[self.rfind("/") + 1 :]


class GradientSlice(NamedTuple):
    """A sparse gradient: row `indices[i]` gets `values[i]`, and repeated rows add up."""

    indices: str
    values: str
