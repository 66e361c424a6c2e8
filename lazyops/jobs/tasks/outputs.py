"""The results of a task, which outlive its private workspace."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from lazyops.graph import BlobReference
from lazyops.jobs.records.fields import Field
from lazyops.jobs.records.values import from_blob_list


class TaskOutput:
    """One blob, a list of them or a record. It is read from the session that last ran its task."""

    def __init__(self, names: str | Sequence[str] | Field) -> None:
        self._layout = names
        if isinstance(names, Field):
            names = names.field_blobs()
        listed = [names] if isinstance(names, str) else list(names)
        if not all(isinstance(name, str) for name in listed):
            raise TypeError(f"the output of a task must name blobs, got {names!r}")
        self.names = [BlobReference(name) for name in listed]
        self._read: Callable[[str], Any] | None = None

    def __repr__(self) -> str:
        return f"TaskOutput(names={self.names}, values={self.names if self._read else None})"

    def get(self) -> Any:
        """The names, laid out as they were given."""
        return self._laid_out(self.names)

    def fetch(self) -> Any:
        """The values, laid out as the names were given."""
        if self._read is None:
            raise RuntimeError(f"no session has run the task that gives {self.get()!r}")
        try:
            values = [self._read(name) for name in self.names]
        except KeyError as error:
            raise RuntimeError(
                f"the output {error} has no value: nothing has written it on its task's node"
            ) from None
        return self._laid_out(values)

    def _laid_out(self, values: list[Any]) -> Any:
        if isinstance(self._layout, Field):
            return from_blob_list(self._layout, values)
        return values[0] if isinstance(self._layout, str) else values
