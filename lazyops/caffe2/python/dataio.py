"""Readers and writers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lazyops.jobs.fields import Field, Struct
from lazyops.jobs.readers import (
    CompositeReader,
    CounterReader,
    ReaderWithDelay,
    ReaderWithLimit,
    ReaderWithTimeLimit,
)
from lazyops.jobs.readers import LimitedReader as ReaderWithLimitBase
from lazyops.jobs.streams import Reader, Writer

__all__ = [
    "CompositeReader",
    "CompositeReaderBuilder",
    "CountUntil",
    "CounterReader",
    "Reader",
    "ReaderBuilder",
    "ReaderWithDelay",
    "ReaderWithLimit",
    "ReaderWithLimitBase",
    "ReaderWithTimeLimit",
    "Writer",
]


def CountUntil(num_iter: int) -> ReaderWithLimit:
    return ReaderWithLimit(CounterReader(), num_iter)


class ReaderBuilder:
    """Subclass it to make readers once their workspace is known."""

    def schema(self) -> Field:
        raise NotImplementedError

    def setup(self, **kwargs: Any) -> Any:
        raise NotImplementedError

    def new_reader(self, **kwargs: Any) -> Any:
        raise NotImplementedError


class CompositeReaderBuilder(ReaderBuilder):
    def __init__(self, names: Sequence[str], reader_builders: Sequence[ReaderBuilder]) -> None:
        self._builders = dict(zip(names, reader_builders, strict=True))

    def schema(self) -> Field:
        return Struct(*((name, builder.schema()) for name, builder in self._builders.items()))

    def setup(self, **kwargs: Any) -> dict[Any, Any]:
        merged: dict[Any, Any] = {}
        for builder in self._builders.values():
            merged.update(builder.setup(**kwargs) or {})
        return merged

    def new_reader(self, **kwargs: Any) -> CompositeReader:
        readers = [builder.new_reader(**kwargs) for builder in self._builders.values()]
        return CompositeReader(list(self._builders), readers)
