"""Tasks, their groups and their nodes."""

from __future__ import annotations

from typing import Any

from lazyops import jobs
from lazyops.caffe2.python._plans import ExecutionStep
from lazyops.caffe2.python.net_builder import NetBuilder
from lazyops.jobs import Cluster, Node, TaskGroup, WorkspaceType, final_output
from lazyops.jobs.tasks import setups
from lazyops.jobs.tasks.outputs import TaskOutput
from lazyops.jobs.tasks.setups import SetupNets

__all__ = [
    "Cluster",
    "Node",
    "SetupNets",
    "Task",
    "TaskGroup",
    "TaskOutput",
    "WorkspaceType",
    "final_output",
]


class Task(jobs.Task):
    TASK_SETUP = setups.TASK_SETUP
    TASK_INSTANCE_SETUP = setups.INSTANCE_SETUP
    _dialect = NetBuilder._dialect
    current: Any = jobs.Task.current

    def get_step(self) -> ExecutionStep:
        return ExecutionStep.of(super().get_step())
