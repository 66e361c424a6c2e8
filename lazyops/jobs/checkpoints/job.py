"""A job: what runs once, what runs in every epoch, and when to stop."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Self

from lazyops.graph import Net
from lazyops.jobs.tasks.context import Managed
from lazyops.jobs.tasks.outputs import TaskOutput
from lazyops.jobs.tasks.session import Session
from lazyops.jobs.tasks.task import Task, TaskGroup, WorkspaceType


class Job(Managed):
    """Five task groups. Entering the job enters `epoch_group`.

    `setup_group` runs at every start, fresh or resumed, and checkpoints leave its blobs out: it is
    for connections, and data that can be had again. `init_group` runs on a fresh start, and makes
    what checkpoints hold. `epoch_group` runs until a stop condition is true. `download_group` and
    then `exit_group` run at the end.
    """

    def __init__(
        self,
        init_group: TaskGroup | None = None,
        epoch_group: TaskGroup | None = None,
        download_group: TaskGroup | None = None,
        exit_group: TaskGroup | None = None,
        stop_conditions: Sequence[TaskOutput] | None = None,
        nodes_to_checkpoint: Sequence[str] | None = None,
    ) -> None:
        self.setup_group = TaskGroup(WorkspaceType.GLOBAL)
        self.init_group = init_group or TaskGroup(WorkspaceType.GLOBAL)
        self.epoch_group = epoch_group or TaskGroup()
        self.download_group = download_group or TaskGroup()
        self.exit_group = exit_group or TaskGroup()
        self.stop_conditions = list(stop_conditions or ())
        self._nodes_to_checkpoint = nodes_to_checkpoint
        self._epoch_limits: list[int] = []

    def __enter__(self) -> Self:
        self.epoch_group.__enter__()
        return super().__enter__()

    def __exit__(self, *exception: object) -> None:
        super().__exit__(*exception)
        self.epoch_group.__exit__(*exception)

    def add_stop_condition(self, output: str | TaskOutput) -> None:
        """Stop after an epoch that leaves this bool true. A blob is one of the current node."""
        if isinstance(output, str):
            output = Task(outputs=[output], group=self.epoch_group).outputs()[0]
        if not isinstance(output, TaskOutput):
            raise TypeError(f"a stop condition is a blob or a task's output, got {output!r}")
        self.stop_conditions.append(output)

    def nodes_to_checkpoint(self) -> list[str]:
        """The nodes of `init_group`, in the order of first use."""
        return [str(node) for node in self._nodes_to_checkpoint or self.init_group.used_nodes()]

    def compile(self, session_class: type[Session]) -> None:
        """Prepare the groups now, which `train` would otherwise do. They can then not change."""
        for group in (
            self.setup_group,
            self.init_group,
            self.epoch_group,
            self.download_group,
            self.exit_group,
        ):
            session_class.compile(group)


def epoch_limiter(job: Job, num_epochs: int) -> None:
    """Stop the job after this many epochs. The current node counts them, in its checkpoints."""
    # Named by its place in the job, so that a job that is built again finds its count.
    suffix = f"_{len(job._epoch_limits)}" if job._epoch_limits else ""
    limit_epochs(
        job, num_epochs, Net(f"epoch_counter_init{suffix}"), Net(f"epoch_countdown{suffix}")
    )


def limit_epochs(job: Job, num_epochs: int, init_net: Net, epoch_net: Net) -> None:
    if operator.index(num_epochs) < 1:
        raise ValueError(f"a job runs at least one epoch, so its limit cannot be {num_epochs}")
    counter = init_net.CreateCounter([], init_count=num_epochs - 1)
    Task(init_net, group=job.init_group)
    task = Task(epoch_net, outputs=epoch_net.CountDown([counter]), group=job.epoch_group)
    job.add_stop_condition(task.outputs()[0])
    job._epoch_limits.append(num_epochs)
