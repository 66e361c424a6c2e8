"""Checkpoint managers, which build the tasks that save and load the nodes of a job."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Sequence

from lazyops.graph import BlobReference, Net
from lazyops.jobs.checkpoints.files import BLOB_NAMES, Marks, db_name
from lazyops.jobs.errors import CheckpointError
from lazyops.jobs.tasks.operations import ops
from lazyops.jobs.tasks.outputs import TaskOutput
from lazyops.jobs.tasks.task import Task, TaskGroup, WorkspaceType
from lazyops.runtime.plan import Part, Step


class CheckpointManager:
    """Keeps one workspace in the files `<db_prefix>/<node_name>.<epoch>`. The folder must exist."""

    def __init__(
        self, db_prefix: str | os.PathLike[str], node_name: str, db_type: str = "minidb"
    ) -> None:
        self._db_prefix = os.fspath(db_prefix)
        self._node_name = str(node_name)
        self._db_type = db_type
        # The node whose workspace it saves.
        self._place = "local"
        self._names_output: TaskOutput | None = None
        self._names: list[BlobReference] | None = None
        # A runner sets these two.
        self._excluded: Collection[str] = ()
        self._marks: Marks | None = None

    @property
    def _node_managers(self) -> list[tuple[str, CheckpointManager]]:
        return [(self._place, self)]

    def _use_nodes(self, nodes: Sequence[str]) -> None:
        self._place = str(nodes[0]) if nodes else "local"

    def _path(self, epoch: int | str, path_prefix: str | None = None) -> str:
        return db_name(epoch, self._node_name, self._db_prefix, path_prefix)

    def init(
        self,
        nodes: Sequence[str] | None = None,
        retrieve_from_epoch: int | None = None,
        path_prefix: str | None = None,
    ) -> Task:
        """The task that settles which blobs are saved: all there are now, or those of an epoch."""
        self._use_nodes(nodes or ())
        with self._task(None, BLOB_NAMES) as task:
            if retrieve_from_epoch is None:
                excluded = sorted(self._excluded) or None
                ops.GetAllBlobNames([], BLOB_NAMES, include_shared=False, exclude=excluded)
            else:
                path = self._path(retrieve_from_epoch, path_prefix)
                ops.Load([], BLOB_NAMES, db=path, db_type=self._db_type)
        self._names_output, self._names = task.outputs()[0], None
        return task

    def blob_list(self) -> list[BlobReference]:
        """The blobs that it saves and loads."""
        if self._names is None:
            if self._names_output is None or self._names_output._read is None:
                raise CheckpointError("run the checkpoint manager's init() in a session first")
            self._names = [BlobReference(name) for name in self._names_output.fetch()]
        return self._names

    def save(self, epoch: int) -> Task:
        """The task that writes an epoch's file, whole or not at all. It outputs its nanoseconds."""
        net = Net(f"{self._place}/checkpoint_save")
        marks = [] if self._marks is None else [self._marks.add_to(net)]
        net.Save([*self.blob_list(), *marks], [], db=self._path(epoch), db_type=self._db_type)
        return self._timed("checkpoint_save", Step(net, create_workspace=True))

    def load(self, epoch: int, path_prefix: str | None = None) -> Task:
        """The task that reads an epoch's file. It outputs its nanoseconds."""
        net = Net(f"{self._place}/checkpoint_load")
        net.Load([], self.blob_list(), db=self._path(epoch, path_prefix), db_type=self._db_type)
        return self._timed("checkpoint_load", net)

    def _task(self, name: str | None, output: str) -> Task:
        # With a group of its own, it cannot stray into the job that is being built.
        group = TaskGroup(WorkspaceType.GLOBAL)
        return Task(None, output, WorkspaceType.GLOBAL, group, self._place, name)

    def _timer_stem(self, action: str) -> str:
        return f"{self._place}/{action}"

    def _timed(self, action: str, work: Part) -> Task:
        stem = BlobReference(self._timer_stem(action))
        start, end = Net(f"{stem}/start"), Net(f"{stem}/end")
        timer = start.TimerBegin([], stem + "/TimerBegin", counter_name=f"{self._place}/{action}")
        task = self._task(action, end.TimerGetAndEnd([timer], stem + "/TimerGetAndEnd"))
        task.set_step([start, work, end])
        return task


class MultiNodeCheckpointManager:
    """Keeps each node in files of its own, `<db_prefix>/<node>.<epoch>`. The folder must exist."""

    _manager_type = CheckpointManager

    def __init__(self, db_prefix: str | os.PathLike[str], db_type: str = "minidb") -> None:
        self._db_prefix = os.fspath(db_prefix)
        self._db_type = db_type
        self._node_managers: list[tuple[str, CheckpointManager]] = []
        self._has_init = False

    def _use_nodes(self, nodes: Sequence[str]) -> None:
        """Start over with these nodes, so that the next `init` takes effect."""
        self._has_init = False
        self._node_managers = []
        for node in map(str, nodes):
            manager = self._manager_type(self._db_prefix, node, self._db_type)
            manager._use_nodes([node])
            self._node_managers.append((node, manager))

    def init(
        self,
        nodes: Sequence[str],
        retrieve_from_epoch: int | None = None,
        path_prefix: str | None = None,
    ) -> TaskGroup:
        """CheckpointManager.init for each node. A second call gives a group that does nothing."""
        known = [node for node, _ in self._node_managers]
        if known != [str(node) for node in nodes]:
            if self._has_init:
                raise CheckpointError(f"this manager keeps the nodes {known}, not {list(nodes)}")
            self._use_nodes(nodes)
        managers = [] if self._has_init else self._node_managers
        self._has_init = True
        return _group_of(
            manager.init([node], retrieve_from_epoch, path_prefix) for node, manager in managers
        )

    def _managers(self) -> dict[str, CheckpointManager]:
        if not self._has_init and not self._node_managers:
            raise CheckpointError("call the checkpoint manager's init() first")
        return dict(self._node_managers)

    def save(self, epoch: int) -> TaskGroup:
        return _group_of(manager.save(epoch) for manager in self._managers().values())

    def load(self, epoch: int, path_prefix: str | None = None) -> TaskGroup:
        return _group_of(manager.load(epoch, path_prefix) for manager in self._managers().values())

    def get_ckpt_db_name(self, node_name: str, epoch: int) -> str:
        managers = self._managers()
        if str(node_name) not in managers:
            raise CheckpointError(f"{node_name!r} is not among the nodes {list(managers)}")
        return managers[str(node_name)]._path(epoch)


AnyManager = CheckpointManager | MultiNodeCheckpointManager


class UploadTaskGroupBuilder:
    """Subclass it to copy a job's last checkpoint elsewhere."""

    def build(self, epoch: int, checkpoint_manager: AnyManager | None) -> TaskGroup:
        """The group to run after the last epoch."""
        raise NotImplementedError(f"{type(self).__name__} must define build()")


def _group_of(tasks: Iterable[Task]) -> TaskGroup:
    group = TaskGroup(WorkspaceType.GLOBAL)
    for task in tasks:
        group.add(task)
    return group
