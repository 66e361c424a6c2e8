"""Tasks, pipes of records, and checkpointed jobs, in one process or on a Dask cluster."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from lazyops.jobs.checkpoints import (
    CheckpointManager,
    MultiNodeCheckpointManager,
    UploadTaskGroupBuilder,
)
from lazyops.jobs.dataset import Dataset
from lazyops.jobs.errors import CheckpointError, CheckpointWarning, NodeLostError
from lazyops.jobs.fields import List, Map, Scalar, Struct
from lazyops.jobs.job import Job, epoch_limiter
from lazyops.jobs.nodes import Cluster, Node
from lazyops.jobs.operations import ops
from lazyops.jobs.pipeline import pipe
from lazyops.jobs.queues import Queue
from lazyops.jobs.readers import ReaderWithLimit
from lazyops.jobs.records import const_record, feed_record, fetch_record, new_record
from lazyops.jobs.runner import JobRunner
from lazyops.jobs.session import LocalSession
from lazyops.jobs.streams import Reader, Writer
from lazyops.jobs.task import Task, TaskGroup, WorkspaceType, final_output
from lazyops.runtime.plan import Plan, Step

if TYPE_CHECKING:
    from lazyops.jobs.dask_plugin import install_worker_plugin as install_worker_plugin
    from lazyops.jobs.dask_session import DaskSession as DaskSession

# These need an optional package, so `import *` leaves them out.
_ON_DASK = {"DaskSession": "dask_session", "install_worker_plugin": "dask_plugin"}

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
