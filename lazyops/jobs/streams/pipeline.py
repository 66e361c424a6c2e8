"""`pipe`: a task that moves records from a reader, through a processor, to a writer."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from lazyops.graph import BlobReference, Net
from lazyops.jobs.records.fields import Field
from lazyops.jobs.records.values import as_record
from lazyops.jobs.streams.base import Reader, Reading, Writer, as_reader, as_writer
from lazyops.jobs.streams.queues import Queue
from lazyops.jobs.streams.readers import ReaderWrapper
from lazyops.jobs.tasks import setups
from lazyops.jobs.tasks.builder import NetBuilder, Runnable, new_net
from lazyops.jobs.tasks.task import Task, TaskGroup
from lazyops.runtime.plan import Part, Step

DEFAULT_QUEUE_CAPACITY = 100

Processor: TypeAlias = Callable[[Any], Any]


class Output:
    """What a processor may return in full: nets to run, a record to pass on, a bool to stop."""

    def __init__(
        self,
        nets: Runnable | Sequence[Runnable] | None = None,
        record: Any = None,
        should_stop: str | None = None,
    ) -> None:
        self.nets = [nets] if isinstance(nets, Net | Step | NetBuilder) else list(nets or ())
        self.record = None if record is None else as_record(record)
        self.should_stop = should_stop


def as_output(result: Any) -> Output:
    if isinstance(result, Output):
        return result
    if isinstance(result, Field | str | dict):
        return Output(record=result)
    if not isinstance(result, tuple):
        return Output(result)
    if all(isinstance(item, str) for item in result):
        return Output(record=result)
    return Output(None, *result) if isinstance(result[0], Field) else Output(*result)


class _Processing(NetBuilder):
    """The processor's block. Stopping it stops the whole pipe."""

    def __init__(self, should_stop: BlobReference) -> None:
        super().__init__()
        self._stop_blob = should_stop

    def _wrap(self, parts: list[Part]) -> Step:
        if len(parts) < 2:
            return Step(parts, name=self.name)
        return Step(parts, name=self.name, should_stop_blob=self._stop_blob, only_once=True)


class ProcessingReader(ReaderWrapper):
    """Reads another reader's records as a processor changes them."""

    def __init__(self, reader: Any, processor: Processor | None) -> None:
        super().__init__(reader)
        if processor is not None and not callable(processor):
            raise TypeError(f"a processor must be a function of a record, got {processor!r}")
        self.processor = processor

    def schema(self) -> Field:
        if self.processor is None:
            return super().schema()
        if hasattr(self.processor, "schema"):
            self._schema = self.processor.schema()
        return Reader.schema(self)

    def setup_ex(self, init_net: Net, exit_net: Net) -> None:
        super().setup_ex(init_net, exit_net)
        if hasattr(self.processor, "setup"):
            setups.attach(init_net, setups.GROUP_SETUP, self.processor)

    def read_record_ex(self, thread_init_net: Net, thread_exit_net: Net) -> Reading:
        parts, should_stop, record = self.reader.read_record_ex(thread_init_net, thread_exit_net)
        if self.processor is not None:
            with _Processing(should_stop) as block:
                output = as_output(self.processor(record))
                for net in output.nets:
                    block.add(net)
                if output.should_stop is not None:
                    block.current_net("stop")
                    block.stop_if(output.should_stop)
            parts, record = [*parts, block.to_step()], output.record
        self._schema = record.clone_schema() if isinstance(record, Field) else None
        return parts, should_stop, record

    def read_ex(self, thread_init_net: Net, thread_exit_net: Net) -> Reading:
        parts, should_stop, record = self.read_record_ex(thread_init_net, thread_exit_net)
        blobs = record.field_blobs() if isinstance(record, Field) else record or []
        return parts, should_stop, blobs

    _as_record = Reader._as_record


def pipe(
    input: Any,
    output: Any = None,
    num_threads: int = 1,
    processor: Processor | None = None,
    name: str | None = None,
    capacity: int | None = None,
    group: TaskGroup | None = None,
) -> Any:
    """Add a task that reads `input` to its end, on `num_threads` threads.

    `processor(record)` is called once, now. It adds operators with `ops`, and returns the record to
    pass on, or None. Records go to `output`, or else to a new queue of `capacity`. The result is
    that queue or `output`, ready for the next pipe, and None if nothing is passed on.
    """
    return add_pipe(Task, input, output, num_threads, processor, name, capacity, group)[0]


def add_pipe(
    task_type: type[Task],
    input: Any,
    output: Any,
    num_threads: int,
    processor: Processor | None,
    name: str | None,
    capacity: int | None,
    group: TaskGroup | None,
) -> tuple[Any, Task]:
    if capacity is not None and output is not None:
        raise ValueError("capacity is for the queue that pipe makes when it has no output")
    if num_threads < 1:
        raise ValueError(f"num_threads must be at least 1, got {num_threads}")
    source = as_reader(input)
    reader = ProcessingReader(source, processor)
    writer = None if output is None else as_writer(output)
    name = name or _default_name(source, processor, writer)
    with task_type(name=name, group=TaskGroup.current(group), num_instances=num_threads) as task:
        init, exit, thread_init, thread_exit = (
            new_net(f"pipe:{role}") for role in ("init", "exit", "instance:init", "instance:exit")
        )
        reader.setup_ex(init, exit)
        parts, should_stop, record = reader.read_record_ex(thread_init, thread_exit)
        thread_init.const(False, should_stop)
        if record is not None and writer is None:
            output = Queue(DEFAULT_QUEUE_CAPACITY if capacity is None else capacity)
            writer = output.writer()
        if writer is not None:
            if record is None:
                raise ValueError(f"the processor of {name!r} returns no record for its output")
            writer.setup_ex(init, exit)
            parts += writer.write_record_ex(record, thread_init, thread_exit, should_stop)[0]
        loop = Step(parts, name=task.name, should_stop_blob=should_stop)
        loop.attachments[setups.TASK_SETUP] = [setups.SetupNets([init], [exit])]
        loop.attachments[setups.INSTANCE_SETUP] = [setups.SetupNets([thread_init], [thread_exit])]
        NetBuilder.current().add(loop)
    return output, task


def _default_name(reader: Reader, processor: Processor | None, writer: Writer | None) -> str:
    if processor is not None:
        return str(getattr(processor, "__name__", type(processor).__name__)).strip("<>")
    direction, end = ("from", reader) if writer is None else ("into", writer)
    return f"pipe_{direction}:{getattr(end, 'name', type(end).__name__)}"
