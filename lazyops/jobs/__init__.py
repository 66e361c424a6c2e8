"""Tasks, pipes of records, and checkpointed jobs, in one process or on a Dask cluster.

Each folder imports only from those before it: records, tasks, streams, checkpoints, dask.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from lazyops.jobs.checkpoints.job import Job, epoch_limiter
from lazyops.jobs.checkpoints.managers import (
    CheckpointManager,
    MultiNodeCheckpointManager,
    UploadTaskGroupBuilder,
)
from lazyops.jobs.checkpoints.runner import JobRunner
from lazyops.jobs.errors import CheckpointError, CheckpointWarning, NodeLostError
from lazyops.jobs.former_names import keep_resolving
from lazyops.jobs.records.fields import List, Map, Scalar, Struct
from lazyops.jobs.records.values import const_record, feed_record, fetch_record, new_record
from lazyops.jobs.streams.base import Reader, Writer
from lazyops.jobs.streams.dataset import Dataset
from lazyops.jobs.streams.pipeline import pipe
from lazyops.jobs.streams.queues import Queue
from lazyops.jobs.streams.readers import ReaderWithLimit
from lazyops.jobs.tasks.nodes import Cluster, Node
from lazyops.jobs.tasks.operations import ops
from lazyops.jobs.tasks.session import LocalSession
from lazyops.jobs.tasks.task import Task, TaskGroup, WorkspaceType, final_output
from lazyops.runtime.plan import Plan, Step

if TYPE_CHECKING:
    from lazyops.jobs.dask.plugin import install_worker_plugin as install_worker_plugin
    from lazyops.jobs.dask.session import DaskSession as DaskSession

# These need an optional package, so `import *` leaves them out.
_ON_DASK = {"DaskSession": "dask.session", "install_worker_plugin": "dask.plugin"}

__all__ = [
    "CheckpointError",
    "CheckpointManager",
    "CheckpointWarning",
    "Cluster",
    "Dataset",
    "Job",
    "JobRunner",
    "List",
    "LocalSession",
    "Map",
    "MultiNodeCheckpointManager",
    "Node",
    "NodeLostError",
    "Plan",
    "Queue",
    "Reader",
    "ReaderWithLimit",
    "Scalar",
    "Step",
    "Struct",
    "Task",
    "TaskGroup",
    "UploadTaskGroupBuilder",
    "WorkspaceType",
    "Writer",
    "const_record",
    "epoch_limiter",
    "feed_record",
    "fetch_record",
    "final_output",
    "new_record",
    "ops",
    "pipe",
]

keep_resolving()


def __getattr__(name: str) -> Any:
    if name not in _ON_DASK:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        return getattr(importlib.import_module(f"{__name__}.{_ON_DASK[name]}"), name)
    except ModuleNotFoundError as error:
        if error.name not in ("cloudpickle", "dask", "distributed"):
            raise
        raise ModuleNotFoundError(
            f"{name} needs Dask: pip install 'lazyops-runtime[dask]'", name=error.name
        ) from error
