"""Readers that wrap others, and limit them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lazyops.graph import BlobReference, Net, scoped, unique_net_name
from lazyops.jobs.records.fields import Field
from lazyops.jobs.streams.base import Reader, Reading, as_reader, read_as_one_part
from lazyops.jobs.tasks.builder import new_net


class ReaderWrapper(Reader):
    """Reads what another reader does."""

    def __init__(self, reader: Any) -> None:
        self.reader = as_reader(reader)

    def schema(self) -> Field:
        return self.reader.schema()

    def setup_ex(self, init_net: Net, exit_net: Net) -> None:
        self.reader.setup_ex(init_net, exit_net)

    def reset(self, net: Net) -> None:
        self.reader.reset(net)

    def _as_record(self, blobs: Sequence[BlobReference]) -> Any:
        return self.reader._as_record(blobs)


class LimitedReader(ReaderWrapper):
    """Stops early, on a condition that a subclass supplies, and starts afresh in each run."""

    def __init__(self, reader: Any) -> None:
        super().__init__(reader)
        self._stem = scoped(unique_net_name("reader_with_limit"))

    def data_finished(self) -> BlobReference:
        """A bool that is true after a run in which the data ended, whatever the limit."""
        return self._stem + "/data_finished"

    def setup_limiter(self, init_net: Net, exit_net: Net) -> None:
        raise NotImplementedError

    def check_limiter_condition(self, net: Net) -> BlobReference:
        """Add a test, made before each read, and return its bool: true to stop."""
        raise NotImplementedError

    def setup_ex(self, init_net: Net, exit_net: Net) -> None:
        init_net.const(False, self.data_finished())
        super().setup_ex(init_net, exit_net)
        self.setup_limiter(init_net, exit_net)

    def read_ex(self, thread_init_net: Net, thread_exit_net: Net) -> Reading:
        before = new_net("limited_reader_condition")
        should_stop = self.check_limiter_condition(before)
        read, is_empty, blobs = read_as_one_part(self.reader, thread_init_net, thread_exit_net)
        after = new_net("limited_reader_post")
        after.Copy([is_empty], [should_stop])
        after.Or([self.data_finished(), is_empty], [self.data_finished()])
        return [before, read, after], should_stop, blobs


class ReaderWithLimit(LimitedReader):
    """Allows `num_iter` reads in each run of its task, among all threads. None is no limit."""

    def __init__(self, reader: Any, num_iter: int | None = 1) -> None:
        super().__init__(reader)
        if num_iter is not None and num_iter < 0:
            raise ValueError(f"num_iter must not be negative, got {num_iter}")
        self.num_iter = num_iter

    def setup_limiter(self, init_net: Net, exit_net: Net) -> None:
        if self.num_iter is not None:
            init_net.CreateCounter([], self._stem + "/counter", init_count=int(self.num_iter))

    def check_limiter_condition(self, net: Net) -> BlobReference:
        if self.num_iter is None:
            return net.const(False)
        is_spent: BlobReference = net.CountDown([self._stem + "/counter"], 1)
        return is_spent
