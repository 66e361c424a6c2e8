"""Datasets in files, which hold one blob for each column, under the column's name."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from lazyops.graph import BlobReference, Net, unique_net_name
from lazyops.jobs.records.fields import Field, Scalar
from lazyops.jobs.records.values import empty_record, from_blob_list, from_columns
from lazyops.jobs.streams.base import Reader, as_reader
from lazyops.jobs.streams.dataset import Dataset
from lazyops.jobs.streams.pipeline import pipe
from lazyops.jobs.tasks.task import TaskGroup, WorkspaceType
from lazyops.runtime import Workspace
from lazyops.runtime.plan import Part, Step


class FileReader(Reader):
    """Loads a file whole in each run of its task, and reads its rows, for ever if `loop_over`.

    Without `field_names`, the file is read once now, to find them.
    """

    def __init__(
        self,
        db_path: str | os.PathLike[str],
        db_type: str = "minidb",
        name: str | None = None,
        batch_size: int = 100,
        loop_over: bool = False,
        field_names: Sequence[str] | None = None,
    ) -> None:
        self.name = name or "db_file_reader"
        self._file = {"db": os.fspath(db_path), "db_type": db_type}
        super().__init__(self._find_schema(field_names))
        stem = unique_net_name(self.name)
        self._blobs = [BlobReference(f"{stem}/{column}") for column in self.schema().field_names()]
        dataset = Dataset(from_blob_list(self.schema(), self._blobs), self.name)
        self._rows = dataset.reader(batch_size=batch_size)
        self._rows._batching["loop_over"] = loop_over

    def _find_schema(self, field_names: Sequence[str] | None) -> Field:
        if field_names is None:
            scratch, net = Workspace(), Net("find_columns")
            net.Load([], [], load_all=True, **self._file)
            scratch.run(net)
            field_names = sorted(scratch)
        return from_columns({column: Scalar() for column in field_names})

    def setup_ex(self, init_net: Net, exit_net: Net) -> None:
        init_net.Load([], self._blobs, source_blob_names=self.schema().field_names(), **self._file)
        self._rows.setup_ex(init_net, exit_net)

    def read(self, net: Net) -> tuple[BlobReference, Sequence[BlobReference]]:
        return self._rows.read(net)

    def reset(self, net: Net) -> None:
        self._rows.reset(net)


class CachedReader(FileReader):
    """Reads what `original_reader` gave when the step from `build_cache_step` was run."""

    def __init__(
        self,
        original_reader: Any,
        db_path: str | os.PathLike[str],
        db_type: str = "minidb",
        name: str | None = None,
        batch_size: int = 100,
        loop_over: bool = False,
    ) -> None:
        self.original_reader = as_reader(original_reader)
        super().__init__(db_path, db_type, name or "cached_reader", batch_size, loop_over)

    def _find_schema(self, field_names: Sequence[str] | None) -> Field:
        return self.original_reader.schema().clone_schema()

    def build_cache_step(self, overwrite: bool = False) -> Step:
        """The step that writes the file. It does nothing if the file is there now."""
        if os.path.exists(self._file["db"]) and not overwrite:
            return Step(name="build_cache")
        start, save = Net("build_cache/start"), Net("build_cache/save")
        copy = Dataset(empty_record(start, from_blob_list(self.schema(), self._blobs)))
        group = TaskGroup(WorkspaceType.GLOBAL)
        pipe(self.original_reader, copy, group=group)
        save.Save(self._blobs, [], blob_name_overrides=self.schema().field_names(), **self._file)
        parts: list[Part] = [start, group._step_for(None), save]
        return Step(parts, name="build_cache", create_workspace=True)
