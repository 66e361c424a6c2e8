"""Datasets: records that a workspace holds in memory, one blob per column."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from lazyops.graph import BlobReference, Net, scoped
from lazyops.jobs.records.fields import Field, Scalar
from lazyops.jobs.records.naming import fresh_blob
from lazyops.jobs.records.values import constant, empty_record, from_columns
from lazyops.jobs.streams.base import Reader, Writer


class Dataset:
    """The rows in a record of blobs. Given only a schema, it gets its blobs from `init_empty`."""

    def __init__(self, fields: Field | Sequence[str], name: str | None = None) -> None:
        if not isinstance(fields, Field):
            fields = from_columns({column: Scalar() for column in fields})
        if not fields.field_names():
            raise ValueError("a dataset needs at least one column")
        self.name = name or "dataset"
        self._content = fields

    @property
    def field_blobs(self) -> list[BlobReference]:
        blobs = [scalar._blob for scalar in self._content.all_scalars()]
        if not all(isinstance(blob, str) for blob in blobs):
            raise ValueError(
                f"dataset {self.name!r} has no blobs: make it from const_record or new_record, "
                "or call init_empty"
            )
        return blobs

    def content(self) -> Any:
        """The record of its blobs."""
        return self._content

    def field_names(self) -> list[str]:
        return self._content.field_names()

    def field_types(self) -> list[np.dtype[Any]]:
        return self._content.field_types()

    def init_empty(self, init_net: Net) -> None:
        """Give it new blobs, which `init_net` makes without rows."""
        self._content = empty_record(init_net, self._content.clone_schema())

    def trim(self, net: Net, multiple_of: int) -> None:
        """Make `net` drop the last rows, so that their number is a multiple."""
        blobs = self.field_blobs
        net.TrimDataset(blobs, blobs, fields=self.field_names(), multiple_of=multiple_of)

    def reader(
        self,
        init_net: Net | None = None,
        cursor_name: str | None = None,
        batch_size: int = 1,
        enforce_batch_size: bool = False,
    ) -> DatasetReader:
        """Reads `batch_size` rows at a time; `enforce_batch_size` drops a short last batch.

        With `init_net`, that net makes the cursor, which then keeps its place from run to run and
        in checkpoints. Without, each run of the reading task starts at the first row.
        """
        return DatasetReader(self, init_net, cursor_name, batch_size, enforce_batch_size)

    def random_reader(
        self,
        init_net: Net | None = None,
        indices: str | Sequence[int] | None = None,
        cursor_name: str | None = None,
        batch_size: int = 1,
        loop_over: bool = False,
        enforce_batch_size: bool = False,
    ) -> RandomReader:
        """Reads the rows that `indices` lists, or in the order that `sort_and_shuffle` sets."""
        reader = RandomReader(self, init_net, cursor_name, batch_size, enforce_batch_size)
        reader.loop_over = loop_over
        if indices is None or isinstance(indices, str):
            reader.indices = None if indices is None else scoped(indices)
        elif init_net is None:
            raise ValueError("indices must be a blob, unless there is an init_net to make one")
        else:
            reader.indices = constant(init_net, indices, dtype=np.int64)
        return reader

    def writer(self, init_net: Net | None = None) -> DatasetWriter:
        """Appends rows. Without `init_net`, it can be used only by `pipe`."""
        return DatasetWriter(self, init_net)


class DatasetReader(Reader):
    def __init__(
        self,
        dataset: Dataset,
        init_net: Net | None,
        cursor_name: str | None,
        batch_size: int,
        enforce_batch_size: bool,
    ) -> None:
        super().__init__(dataset.content().clone_schema())
        if batch_size < 1:
            raise ValueError(f"batch_size must be at least 1, got {batch_size}")
        self.name = cursor_name or f"{dataset.name}_cursor"
        self.cursor: BlobReference | None = None
        self._columns = dataset.field_blobs
        self._batching = {"batch_size": batch_size, "enforce_batch_size": enforce_batch_size}
        self._keeps_place = init_net is not None
        if init_net is not None:
            self._create_cursor(init_net, self.name)

    def _create_cursor(self, net: Net, name: str) -> None:
        fields = self.schema().field_names()
        self.cursor = net.CreateTreeCursor([], fresh_blob(net, name), fields=fields)

    def _cursor(self) -> BlobReference:
        if self.cursor is None:
            raise ValueError("this reader has no cursor: give it an init_net, or use it in pipe")
        return self.cursor

    def setup_ex(self, init_net: Net, exit_net: Net) -> None:
        if not self._keeps_place:
            self._create_cursor(init_net, f"{init_net.name}/{self.name}")

    def read(self, net: Net) -> tuple[BlobReference, Sequence[BlobReference]]:
        columns = self.schema().field_names()
        batch = [fresh_blob(net, f"{net.name}/{self.name}/{column}") for column in columns]
        self._read_into(net, batch)
        return net.IsEmpty([batch[0]]), batch

    def _read_into(self, net: Net, batch: list[BlobReference]) -> None:
        net.ReadNextBatch([self._cursor(), *self._columns], batch, **self._batching)

    def reset(self, net: Net) -> None:
        net.ResetCursor([self._cursor()], [])


class RandomReader(DatasetReader):
    indices: BlobReference | None = None
    offsets: BlobReference | None = None
    loop_over = False
    _finds_own_offsets = False

    def computeoffset(self, net: Net) -> None:
        """Make `net` find where each row starts. Reading needs it, and again if the rows change."""
        self.reset(net)
        self._find_offsets(net, self.offsets or fresh_blob(net, "offsets"))

    def _find_offsets(self, net: Net, offsets: BlobReference) -> None:
        self.offsets = net.ComputeOffset([self._cursor(), *self._columns], offsets)

    def sort_and_shuffle(
        self,
        net: Net,
        sort_by_field: str | None = None,
        shuffle_size: int = 1,
        batch_size: int = 1,
        seed: int | None = None,
    ) -> None:
        """Make `net` sort the rows, shuffle within `shuffle_size` batches, then the batches."""
        columns = self.schema().field_names()
        if sort_by_field is not None and sort_by_field not in columns:
            raise ValueError(f"cannot sort by {sort_by_field!r}: the columns are {columns}")
        self.reset(net)
        self.indices = net.SortAndShuffle(
            [self._cursor(), *self._columns],
            self.indices or fresh_blob(net, "indices"),
            sort_by_field_idx=-1 if sort_by_field is None else columns.index(sort_by_field),
            shuffle_size=shuffle_size,
            batch_size=batch_size,
            seed=seed,
        )

    def setup_ex(self, init_net: Net, exit_net: Net) -> None:
        super().setup_ex(init_net, exit_net)
        if self.offsets is None or self._finds_own_offsets:
            self._finds_own_offsets = True
            self._find_offsets(init_net, fresh_blob(init_net, f"{init_net.name}/offsets"))

    def _read_into(self, net: Net, batch: list[BlobReference]) -> None:
        if self.indices is None:
            raise ValueError("this reader has no order: give it indices, or call sort_and_shuffle")
        if self.offsets is None:
            raise ValueError("call computeoffset before reading at random")
        inputs = [self._cursor(), self.indices, self.offsets, *self._columns]
        net.ReadRandomBatch(inputs, batch, loop_over=self.loop_over, **self._batching)


class DatasetWriter(Writer):
    def __init__(self, dataset: Dataset, init_net: Net | None) -> None:
        self.name = dataset.name
        self._schema = dataset.content().clone_schema()
        self._names = dataset.field_names()
        self._columns = dataset.field_blobs
        self._keeps_mutex = init_net is not None
        self._mutex = None if init_net is None else init_net.CreateMutex([])

    def setup_ex(self, init_net: Net, exit_net: Net) -> None:
        if not self._keeps_mutex:
            self._mutex = init_net.CreateMutex([])

    def write(self, net: Net, fields: Sequence[BlobReference]) -> None:
        if self._mutex is None:
            raise ValueError("this writer is not set up: give it an init_net, or use it in pipe")
        if len(fields) != len(self._columns):
            raise ValueError(f"the dataset has the columns {self._names}, got {len(fields)} blobs")
        net.CheckDatasetConsistency(fields, [], fields=self._names)
        net.AtomicAppend([self._mutex, *self._columns, *fields], self._columns)
