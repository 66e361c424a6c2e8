"""Tasks, and the groups in which they run side by side."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, Final, Self

from lazyops.formats.messages import TensorProto
from lazyops.graph import BlobReference, Net
from lazyops.jobs.records.fields import Field
from lazyops.jobs.tasks import setups
from lazyops.jobs.tasks.builder import NATIVE, NetBuilder, as_step
from lazyops.jobs.tasks.context import Managed
from lazyops.jobs.tasks.nodes import Node
from lazyops.jobs.tasks.outputs import TaskOutput
from lazyops.runtime.plan import Plan, Step


class WorkspaceType:
    """Where a task runs: in its session's workspace, or in a child that is dropped afterwards."""

    GLOBAL: Final = "global"
    PRIVATE: Final = "private"


def _checked(workspace_type: str | None) -> str | None:
    if workspace_type not in (None, WorkspaceType.GLOBAL, WorkspaceType.PRIVATE):
        raise ValueError(f"expected WorkspaceType.GLOBAL or PRIVATE, got {workspace_type!r}")
    return workspace_type


class TaskGroup(Managed):
    """Tasks that run at the same time. They are PRIVATE unless they or the group say otherwise."""

    LOCAL_SETUP = setups.GROUP_SETUP

    def __init__(self, workspace_type: str | None = None) -> None:
        self._workspace_type = _checked(workspace_type)
        self._tasks: list[Task] = []
        self._reports: list[tuple[str, Step]] = []
        self._steps: dict[str | None, Step] = {}
        self._already_used = False

    def __repr__(self) -> str:
        return (
            f"TaskGroup(tasks={self._tasks}, workspace_type={self._workspace_type}, remote_nets=[])"
        )

    def _check_unused(self) -> None:
        if self._already_used:
            raise RuntimeError("this group has been compiled or run, so it can no longer change")

    def add(self, task: Task) -> None:
        self._check_unused()
        self._workspace_type = self._workspace_type or task.workspace_type()
        if task not in self._tasks:
            self._tasks.append(task)

    def report_step(
        self, step: Any, node: str | Node | None = None, interval_ms: int = 1000
    ) -> None:
        """Run a net or step at intervals while the tasks of a node do, and once more after."""
        self._check_unused()
        report = Step(as_step(step), name="report", run_every_ms=interval_ms)
        self._reports.append((str(node or Node.current()), report))

    def tasks(self) -> list[Task]:
        return list(self._tasks)

    def used_nodes(self) -> list[str]:
        """The names of its tasks' nodes, in the order of first use."""
        return list(dict.fromkeys(task.node for task in self._tasks))

    def workspace_type(self) -> str | None:
        return self._workspace_type

    def _step_for(self, node: str | None) -> Step:
        """What one node runs or, for None, what a workspace that holds all the nodes runs."""
        self._already_used = True
        if node not in self._steps:
            self._steps[node] = self._compile(node)
        return self._steps[node]

    def _compile(self, node: str | None) -> Step:
        name = node or "local"
        tasks = [task for task in self._tasks if node in (None, task.node)]
        branches = []
        for task in tasks:
            is_global = (task.workspace_type() or self._workspace_type) == WorkspaceType.GLOBAL
            branches.append(Step(task.get_step(), name=task.name, create_workspace=not is_global))
        reports = [report for place, report in self._reports if node in (None, place)]
        body = Step([*branches, *reports], name=name, concurrent_substeps=True)
        setups.check_together(body)
        body = setups.with_reports(setups.GROUP_REPORT, body)
        body = setups.with_setups(setups.GROUP_SETUP, body, tasks[0]._dialect if tasks else NATIVE)
        # What the tasks share, such as a queue, is private if they all are.
        is_private = all(branch.create_workspace for branch in branches)
        return Step(body, name=name, create_workspace=is_private)


class Task(Managed):
    """Work for one node: a net, a step, or whatever `ops` adds inside `with Task():`.

    It joins the current group and node. With `num_instances`, that many copies run at once, each
    in a child workspace of its own.
    """

    _dialect = NATIVE

    def __init__(
        self,
        step: Any = None,
        outputs: str | Field | Iterable[Any] | None = None,
        workspace_type: str | None = None,
        group: TaskGroup | None = None,
        node: str | Node | None = None,
        name: str | None = None,
        num_instances: int | None = None,
    ) -> None:
        if num_instances is not None and num_instances < 1:
            raise ValueError(f"num_instances must be at least 1, got {num_instances}")
        self.group = TaskGroup.current(group, required=False)
        self.node = str(Node.current() if node is None else Node(node))
        self.name = self._free_name(f"{self.node}/{name or 'task'}")
        self._workspace_type = _checked(workspace_type)
        self._num_instances = num_instances or 1
        self._body: list[Step] = []
        self._builders: list[NetBuilder] = []
        self._outputs: list[TaskOutput] = []
        self._step: Step | None = None
        if step is not None:
            self.set_step(step)
        if outputs is not None:
            self.add_outputs(outputs)
        if self.group is not None:
            self.group.add(self)

    def _free_name(self, stem: str) -> str:
        taken = {task.name for task in self.group.tasks()} if self.group else set()
        name, repeats = stem, 0
        while name in taken:
            repeats += 1
            name = f"{stem}:{repeats}"
        return name

    def __repr__(self) -> str:
        return f"Task(name={self.name}, node={self.node}, outputs={self._outputs})"

    def __enter__(self) -> Self:
        self._check_unused()
        builder = NetBuilder()
        builder.name, builder._dialect = self.name, self._dialect
        self._builders.append(builder.__enter__())
        return super().__enter__()

    def __exit__(self, *exception: object) -> None:
        super().__exit__(*exception)
        builder = self._builders.pop()
        builder.__exit__(*exception)
        if exception[0] is None:
            self._body.append(builder.to_step())

    def _check_unused(self) -> None:
        if self._step is not None:
            raise RuntimeError(f"task {self.name!r} has been compiled, so it can no longer change")

    def workspace_type(self) -> str | None:
        return self._workspace_type

    def set_step(self, step: Any) -> None:
        """Make the task run a net, a step, a plan, a builder, or a list of those."""
        self._check_unused()
        self._body = [as_step(step.steps if isinstance(step, Plan) else step, self.name)]

    def add_output(self, output: str | Sequence[str] | Field | TaskOutput) -> TaskOutput:
        """Keep a blob, a list of them or a record in the session's workspace."""
        self._check_unused()
        self._outputs.append(output if isinstance(output, TaskOutput) else TaskOutput(output))
        return self._outputs[-1]

    def add_outputs(self, outputs: str | Field | Iterable[Any]) -> Any:
        if isinstance(outputs, str | Field | TaskOutput):
            return self.add_output(outputs)
        return [self.add_output(output) for output in outputs]

    def outputs(self) -> list[TaskOutput]:
        return self._outputs

    def get_step(self) -> Step:
        """All that the task runs, with its set-ups. After this it can no longer change."""
        if self._builders:
            raise RuntimeError(f"task {self.name!r} is not complete inside its own `with` block")
        if self._step is None:
            step = setups.with_reports(setups.TASK_REPORT, Step(self._body, name=self.name))
            step = setups.with_setups(setups.INSTANCE_SETUP, step, self._dialect)
            if self._num_instances > 1:
                instance = Step(step, name=f"{self.name}:instance", create_workspace=True)
                step = Step(instance, name=self.name, num_concurrent_instances=self._num_instances)
            step = setups.with_setups(setups.TASK_SETUP, step, self._dialect)
            self._step = step if self._outputs else Step([step, self._mark_done()], name=self.name)
        return self._step

    def _mark_done(self) -> Net:
        """Every task has an output, if only a zero. Caffe2's checkpoints hold these too."""
        net = Net(f"{self.name}:output")
        zero = BlobReference(f"{net.name}/ConstantFill:0")
        net.ConstantFill([], zero, dtype=TensorProto.INT32, value=0)
        self.add_output(zero)
        return net


def final_output(blob_or_record: str | Sequence[str] | Field) -> TaskOutput:
    """Make a blob or a record an output of the current task."""
    return Task.current().add_output(blob_or_record)
