"""Readers and writers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from lazyops.graph import BlobReference, Net, scoped, unique_net_name
from lazyops.jobs.records.fields import Field, Struct
from lazyops.jobs.streams.base import Reader, Reading, Writer, as_reader, read_as_one_part
from lazyops.jobs.streams.readers import LimitedReader as ReaderWithLimitBase
from lazyops.jobs.streams.readers import ReaderWithLimit, ReaderWrapper
from lazyops.jobs.tasks.builder import new_net
from lazyops.runtime.plan import Part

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


class ReaderWithTimeLimit(ReaderWithLimitBase):
    """Starts no read after `duration` seconds of each run of its task. 0 is no limit."""

    def __init__(self, reader: Any, duration: float | None = 0) -> None:
        super().__init__(reader)
        if duration is not None and duration < 0:
            raise ValueError(f"duration must not be negative, got {duration}")
        self.duration = duration

    def setup_limiter(self, init_net: Net, exit_net: Net) -> None:
        if self.duration:
            init_net.TimerBegin([], self._stem + "/timer", counter_name="epoch_timer")
            init_net.const(int(self.duration * 1e9), self._stem + "/nanoseconds")
            exit_net.TimerEnd([self._stem + "/timer"], [])

    def check_limiter_condition(self, net: Net) -> BlobReference:
        if not self.duration:
            return net.const(False)
        elapsed = net.TimerGet([self._stem + "/timer"])
        is_late: BlobReference = net.GE([elapsed, self._stem + "/nanoseconds"])
        return is_late


class ReaderWithDelay(ReaderWrapper):
    """Waits `delay` seconds before each read, as a slow source would."""

    def __init__(self, reader: Any, delay: float) -> None:
        super().__init__(reader)
        self.delay = delay

    def read_ex(self, thread_init_net: Net, thread_exit_net: Net) -> Reading:
        wait = new_net("reader_delay")
        wait.Sleep([], [], seconds=float(self.delay))
        parts, should_stop, blobs = self.reader.read_ex(thread_init_net, thread_exit_net)
        return [wait, *parts], should_stop, blobs


class CompositeReader(Reader):
    """Reads from each of several readers into one Struct, until one of them ends."""

    def __init__(self, names: Sequence[str], readers: Sequence[Any]) -> None:
        if not readers or len(names) != len(readers):
            raise ValueError(
                f"expected a name for each reader, got {len(names)} for {len(readers)}"
            )
        self._readers = [as_reader(reader) for reader in readers]
        schemas = (reader.schema() for reader in self._readers)
        super().__init__(Struct(*zip(names, schemas, strict=True)))

    def setup_ex(self, init_net: Net, exit_net: Net) -> None:
        for reader in self._readers:
            reader.setup_ex(init_net, exit_net)

    def read_ex(self, thread_init_net: Net, thread_exit_net: Net) -> Reading:
        parts: list[Part] = []
        blobs: list[BlobReference] = []
        combine = new_net("composite_reader_stop")
        should_stop = combine.const(False)
        for reader in self._readers:
            read, is_empty, columns = read_as_one_part(reader, thread_init_net, thread_exit_net)
            parts.append(read)
            blobs += columns
            combine.Or([should_stop, is_empty], [should_stop])
        return [*parts, combine], should_stop, blobs

    def reset(self, net: Net) -> None:
        for reader in self._readers:
            reader.reset(net)


class CounterReader(Reader):
    """Reads 0, 1, 2 and so on without end, from 0 in each run of its task."""

    def __init__(self) -> None:
        super().__init__(Struct(("iter", np.int64)))
        self._counter = scoped(unique_net_name("counter_reader")) + "/counter"

    def setup_ex(self, init_net: Net, exit_net: Net) -> None:
        init_net.CreateCounter([], self._counter)

    def read(self, net: Net) -> tuple[BlobReference, Sequence[BlobReference]]:
        return net.const(False), [net.CountUp([self._counter])]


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
