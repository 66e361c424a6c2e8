"""Pipes between readers and writers."""

from __future__ import annotations

from typing import Any

from lazyops.caffe2.python.task import Task, TaskGroup
from lazyops.jobs.streams.pipeline import (
    DEFAULT_QUEUE_CAPACITY,
    Output,
    ProcessingReader,
    Processor,
    add_pipe,
)

__all__ = ["DEFAULT_QUEUE_CAPACITY", "Output", "ProcessingReader", "pipe", "pipe_and_output"]


def pipe(
    input: Any,
    output: Any = None,
    num_threads: int = 1,
    processor: Processor | None = None,
    name: str | None = None,
    capacity: int | None = None,
    group: TaskGroup | None = None,
    num_runtime_threads: int = 1,
) -> Any:
    """With no threads, it adds no task, and returns a reader that applies the processor."""
    arguments = input, output, num_threads, processor, name, capacity, group, num_runtime_threads
    return pipe_and_output(*arguments)[0]


def pipe_and_output(
    input: Any,
    output: Any = None,
    num_threads: int = 1,
    processor: Processor | None = None,
    name: str | None = None,
    capacity: int | None = None,
    group: TaskGroup | None = None,
    num_runtime_threads: int = 1,
    final_outputs: Any = None,
) -> tuple[Any, Any]:
    """`pipe`'s result, and the task's output for `final_outputs`."""
    threads = num_threads * num_runtime_threads
    if threads == 0 and output is None and final_outputs is None:
        return ProcessingReader(input, processor), None
    sink, task = add_pipe(Task, input, output, threads, processor, name, capacity, group)
    return sink, None if final_outputs is None else task.add_outputs(final_outputs)
