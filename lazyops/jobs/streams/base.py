"""What readers and writers of records have in common. Both only build nets."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lazyops.graph import BlobReference, Net
from lazyops.jobs.records.fields import Field
from lazyops.jobs.records.values import from_blob_list
from lazyops.jobs.tasks.builder import new_net
from lazyops.runtime.plan import Part, Step

# The parts that make one read, the bool that says that there was nothing, and the blobs read. The
# bool is to be checked after each part.
Reading = tuple[list[Part], BlobReference, Any]


class Reader:
    """A source of records. A subclass supplies `read`, or `read_ex` if one net is not enough."""

    _schema: Field | None = None

    def __init__(self, schema: Field | None = None) -> None:
        self._schema = schema

    def schema(self) -> Field:
        if self._schema is None:
            raise ValueError(f"this {type(self).__name__} has no schema")
        return self._schema

    def setup_ex(self, init_net: Net, exit_net: Net) -> None:
        """Add what must run once before, and once after, all the threads that read."""

    def read(self, net: Net) -> tuple[BlobReference, Sequence[BlobReference]]:
        """Add one read to `net`. Return the bool for "nothing was left", and a blob per column."""
        raise NotImplementedError(f"{type(self).__name__} cannot read within a single net")

    def read_ex(self, thread_init_net: Net, thread_exit_net: Net) -> Reading:
        """Build one thread's reading."""
        net = new_net("reader_body")
        return [net], *self.read(net)

    def reset(self, net: Net) -> None:
        """Add what makes the next read start from the beginning."""
        raise NotImplementedError(f"{type(self).__name__} cannot start again")

    def read_record(self, net: Net) -> tuple[BlobReference, Any]:
        should_stop, blobs = self.read(net)
        return should_stop, self._as_record(blobs)

    def read_record_ex(self, thread_init_net: Net, thread_exit_net: Net) -> Reading:
        parts, should_stop, blobs = self.read_ex(thread_init_net, thread_exit_net)
        return parts, should_stop, self._as_record(blobs)

    def execution_step(
        self, reader_net_name: str | None = None, external_should_stop: str | None = None
    ) -> tuple[Step, Any]:
        """A step that reads until the end, and the record. Parts added to it follow each read."""
        net = new_net(reader_net_name or "reader")
        should_stop, record = self.read_record(net)
        if external_should_stop is not None:
            should_stop = net.Or([should_stop, external_should_stop])
        return Step(net, name=f"{net.name}_step", should_stop_blob=should_stop), record

    def _as_record(self, blobs: Sequence[BlobReference]) -> Any:
        return blobs if self._schema is None else from_blob_list(self._schema, blobs)


class Writer:
    """A sink of records. A subclass supplies `write`, or `write_ex` if it can refuse one."""

    _schema: Field | None = None

    def schema(self) -> Field | None:
        return self._schema

    def setup_ex(self, init_net: Net, exit_net: Net) -> None:
        """Add what must run once before, and once after, all the threads that write."""

    def write(self, net: Net, fields: Sequence[BlobReference]) -> None:
        """Add to `net` the writing of one blob per column."""
        raise NotImplementedError(f"{type(self).__name__} cannot write within a single net")

    def write_ex(
        self,
        fields: Sequence[BlobReference],
        thread_init_net: Net,
        thread_exit_net: Net,
        stop_blob: BlobReference,
    ) -> list[Part]:
        """Build one thread's writing. It sets `stop_blob` if no more is wanted."""
        net = new_net("write_net")
        self.write(net, fields)
        return [net]

    def commit(self, net: Net) -> None:
        """Add what makes the writes final, for a sink that needs it."""

    def write_record(self, net: Net, record: Field | Sequence[BlobReference]) -> None:
        self.write(net, self._blobs_of(record))

    def write_record_ex(
        self,
        record: Field | Sequence[BlobReference],
        thread_init_net: Net,
        thread_exit_net: Net,
        stop_blob: BlobReference | None = None,
    ) -> tuple[list[Part], BlobReference]:
        if stop_blob is None:
            stop_blob = thread_init_net.const(False)
        blobs = self._blobs_of(record)
        return self.write_ex(blobs, thread_init_net, thread_exit_net, stop_blob), stop_blob

    def _blobs_of(self, record: Field | Sequence[BlobReference]) -> Sequence[BlobReference]:
        if not isinstance(record, Field):
            return record
        self._schema = record.clone_schema()
        return record.field_blobs()


def as_reader(source: Any) -> Reader:
    reader = source if isinstance(source, Reader) else getattr(source, "reader", lambda: None)()
    if not isinstance(reader, Reader):
        raise TypeError(f"expected a reader, a dataset or a queue, got {source!r}")
    return reader


def as_writer(sink: Any) -> Writer:
    writer = sink if isinstance(sink, Writer) else getattr(sink, "writer", lambda: None)()
    if not isinstance(writer, Writer):
        raise TypeError(f"expected a writer, a dataset or a queue, got {sink!r}")
    return writer


def read_as_one_part(
    reader: Reader, thread_init_net: Net, thread_exit_net: Net
) -> tuple[Part, BlobReference, Any]:
    """For a reader that wraps another, and stops on a bool of its own."""
    parts, should_stop, blobs = reader.read_ex(thread_init_net, thread_exit_net)
    if len(parts) == 1:
        return parts[0], should_stop, blobs
    thread_init_net.const(False, should_stop)
    return Step(parts, should_stop_blob=should_stop, only_once=True), should_stop, blobs
