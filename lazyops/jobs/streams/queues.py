"""Queues of records between the tasks of a group."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from lazyops.graph import BlobReference, Net, scoped, unique_net_name
from lazyops.jobs.records.fields import Field
from lazyops.jobs.records.naming import fresh_blob
from lazyops.jobs.streams.base import Reader, Writer
from lazyops.jobs.tasks import setups
from lazyops.jobs.tasks.builder import new_net
from lazyops.runtime.plan import Part


class QueueWrapper:
    """Readers and writers for a queue that is in a blob already.

    It closes when the last task that writes to it, or the last that reads it, is done.
    """

    def __init__(
        self, handler: str, schema: Field | None = None, num_dequeue_records: int = 1
    ) -> None:
        if num_dequeue_records < 1:
            raise ValueError(f"num_dequeue_records must be at least 1, got {num_dequeue_records}")
        self._blob = scoped(handler)
        self._schema = schema
        self._num_dequeue_records = num_dequeue_records
        self._may_be_read = False
        self._sides: set[str] = set()

    def schema(self) -> Field:
        """That of the first record written, unless it was given."""
        if self._schema is None:
            raise ValueError(f"queue {str(self._blob)!r} has no schema: pipe into it first")
        return self._schema

    def queue(self) -> BlobReference:
        self._may_be_read = True
        return self._blob

    def reader(self) -> QueueReader:
        self._may_be_read = True
        return QueueReader(self)

    def writer(self) -> QueueWriter:
        return QueueWriter(self)

    def setup(self, init_net: Net) -> None:
        """Add what must run before any task of the group uses the queue."""

    def _join(self, side: str, init_net: Net, exit_net: Net) -> None:
        # Everyone joins before any task starts, so an early finisher is not taken for the last.
        self._sides.add(side)
        setups.attach(init_net, setups.GROUP_SETUP, self)
        setups.attach(init_net, setups.GROUP_SETUP, _Joining(self, side))
        exit_net.LeaveBlobsQueue([self._blob], [], side=side)


class Queue(QueueWrapper):
    """Holds up to `capacity` records. A read joins up to `num_dequeue_records` of them."""

    def __init__(
        self,
        capacity: int,
        schema: Field | None = None,
        name: str = "queue",
        num_dequeue_records: int = 1,
    ) -> None:
        if capacity < 1:
            raise ValueError(f"capacity must be at least 1, got {capacity}")
        super().__init__(f"{unique_net_name(name)}/handler", schema, num_dequeue_records)
        self.capacity = capacity

    def setup(self, init_net: Net) -> None:
        init_net.CreateBlobsQueue(
            [],
            [self._blob],
            capacity=self.capacity,
            num_blobs=len(self.schema().field_names()),
            # Else its writers would wait for ever once it is full.
            discard=not self._may_be_read,
        )

    def _check_company(self, group_setups: list[object]) -> None:
        """Each run of a group makes its queues anew, so a side elsewhere would never come."""
        for side in sorted(self._sides):
            if _Joining(self, side) not in group_setups:
                raise ValueError(
                    f"queue {str(self._blob)!r} would wait for ever: its {side} is in another "
                    "group, or on another node. Pass rows between groups in a Dataset, and "
                    "between nodes with a collective or a store"
                )


class _Joining(NamedTuple):
    """The set-up that counts one task as a "reader" or a "writer" of a queue."""

    queue: QueueWrapper
    side: str

    def setup(self, init_net: Net) -> None:
        init_net.JoinBlobsQueue([self.queue._blob], [], side=self.side)


def queues_made_by(group: Part) -> list[Queue]:
    return [item for item in setups.attached(setups.GROUP_SETUP, group) if isinstance(item, Queue)]


class QueueReader(Reader):
    name = "queue"

    def __init__(self, queue: QueueWrapper) -> None:
        super().__init__(queue.schema())
        self._queue = queue

    def setup_ex(self, init_net: Net, exit_net: Net) -> None:
        self._queue._join("reader", init_net, exit_net)

    def read(self, net: Net) -> tuple[BlobReference, Sequence[BlobReference]]:
        columns = [*self.schema().field_names(), "closed"]
        *blobs, closed = (fresh_blob(net, f"{net.name}/{column}") for column in columns)
        records = self._queue._num_dequeue_records
        net.SafeDequeueBlobs([self._queue._blob], [*blobs, closed], num_records=records)
        return closed, blobs


class QueueWriter(Writer):
    name = "queue"

    def __init__(self, queue: QueueWrapper) -> None:
        self._queue = queue

    def setup_ex(self, init_net: Net, exit_net: Net) -> None:
        self._queue._join("writer", init_net, exit_net)

    def write(self, net: Net, fields: Sequence[BlobReference]) -> None:
        net.EnqueueBlobs(self._inputs(fields), [])

    def write_ex(
        self,
        fields: Sequence[BlobReference],
        thread_init_net: Net,
        thread_exit_net: Net,
        stop_blob: BlobReference,
    ) -> list[Part]:
        net = new_net("enqueue")
        net.SafeEnqueueBlobs(self._inputs(fields), [stop_blob])
        return [net]

    def _inputs(self, fields: Sequence[BlobReference]) -> list[BlobReference]:
        if self._queue._schema is None:
            self._queue._schema = self._schema
        columns = self._queue.schema().field_names()
        if len(fields) != len(columns):
            raise ValueError(f"the queue holds the columns {columns}, got {len(fields)} blobs")
        return [self._queue._blob, *fields]
