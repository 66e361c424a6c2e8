"""A queue that several threads of a plan fill from one reader."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from lazyops.caffe2.python import workspace
from lazyops.caffe2.python._net import Net
from lazyops.caffe2.python._plans import ExecutionStep, execution_step
from lazyops.jobs.records.fields import Field
from lazyops.jobs.streams.base import Reader
from lazyops.jobs.streams.queues import QueueWrapper

__all__ = ["RecordQueue"]


class RecordQueue:
    """It is made at once, in the current workspace."""

    def __init__(
        self, fields: Field, name: str | None = None, capacity: int = 1, num_threads: int = 1
    ) -> None:
        self.name, self.schema, self.num_threads = name or "record_queue", fields, num_threads
        net = Net(f"{self.name}/init_net")
        width = len(fields.field_names())
        self.blobs_queue = net.CreateBlobsQueue([], 1, capacity=capacity, num_blobs=width)
        workspace.RunNetOnce(net)
        queue = QueueWrapper(self.blobs_queue, fields.clone_schema())
        self.reader, self.writer = queue.reader(), queue.writer()
        exit_net = Net(f"{self.name}/exit_net")
        exit_net.CloseBlobsQueue(self.blobs_queue, 0)
        self.exit_step = execution_step(f"{exit_net.name}_close_step", exit_net)

    def build(
        self, reader: Reader, process: Callable[[Net, Any], Any] | None = None
    ) -> tuple[Reader, ExecutionStep, ExecutionStep, Field]:
        """Returns the queue's reader, the steps that fill it and close it, and its schema."""
        producers = []
        for index in range(self.num_threads):
            step, record = reader.execution_step(f"reader_{index}")
            net = Net(f"queue_writer{index}")
            self.writer.write_record(net, record if process is None else process(net, record))
            producers.append(step.AddNet(net))
        filling = execution_step("producers", producers, concurrent_substeps=True)
        return self.reader, filling, self.exit_step, self.schema
