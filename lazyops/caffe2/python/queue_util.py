"""Queues."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lazyops.caffe2.python._net import Net
from lazyops.caffe2.python._plans import ExecutionStep, execution_step
from lazyops.jobs.streams.queues import Queue, QueueWrapper
from lazyops.runtime.plan import Step

__all__ = ["Queue", "QueueWrapper", "close_queue", "dequeue", "enqueue"]


def enqueue(net: Net, queue: str, data_blobs: Sequence[str], status: str | None = None) -> Any:
    """Returns the bool that says that the queue was closed."""
    return net.SafeEnqueueBlobs([queue, *data_blobs], [status or net.NextName("status")])


def dequeue(
    net: Net,
    queue: str,
    num_blobs: int,
    status: str | None = None,
    field_names: Sequence[str] | None = None,
    num_records: int = 1,
) -> tuple[list[Any], Any]:
    """Returns the blobs, and the bool that says that the queue was closed and empty."""
    if field_names is None:
        names = [net.NextName("data", index) for index in range(num_blobs)]
    else:
        names = [net.NextName(name) for name in field_names]
    outputs = [*names, status or net.NextName("status")]
    *blobs, closed = net.SafeDequeueBlobs([queue], outputs, num_records=num_records)
    return blobs, closed


def close_queue(step: Step, *queues: str) -> ExecutionStep:
    """A step that runs `step`, then closes the queues."""
    net = Net("close_queue_net")
    for queue in queues:
        net.CloseBlobsQueue([queue], 0)
    return execution_step(f"{net.name}_wrapper_step", [step, net])
