"""Tracks which value a blob holds at each point of a list of operators."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from lazyops.errors import OpError
from lazyops.formats.messages import OperatorDef
from lazyops.graph.operators import gradient_operator


class Versions:
    def __init__(self, op_defs: Sequence[Any], *, may_keep: bool) -> None:
        self.op_defs = list(op_defs)
        # The Copy operators that keep overwritten values, with the positions to insert them at.
        self.copies: dict[tuple[str, int], tuple[int, Any]] = {}
        self._may_keep = may_keep
        self._writers: dict[str, list[int]] = defaultdict(list)
        self._first_readers: dict[str, Any] = {}
        for position, op_def in enumerate(self.op_defs):
            for blob in op_def.input:
                self._first_readers.setdefault(blob, op_def)
            for blob in op_def.output:
                self._writers[blob].append(position)
        self.names = {*self._writers, *self._first_readers}

    def name_for(self, blob: str, position: int, *, is_output: bool) -> str:
        """As `name_at`, for an input or output of the operator at `position`."""
        # As in Caffe2, an operator's own output may stand in for the input that it replaced.
        if not self._may_keep and self._writers.get(blob, [])[-1:] == [position]:
            return blob
        return self.name_at(blob, position + is_output)

    def name_at(self, blob: str, position: int) -> str:
        """A blob that, after the last operator, holds what `blob` held just before `position`."""
        writers = self._writers.get(blob, [])
        version = bisect_left(writers, position)
        if version == len(writers):
            return blob
        overwriter = self.op_defs[writers[version]]
        if self._may_keep:
            if (blob, version) not in self.copies:
                kept = f"{blob}_kept_{version}"
                while kept in self.names:
                    kept += "_"
                self.names.add(kept)
                copy = gradient_operator(overwriter, "Copy", [blob], [kept])
                self.copies[blob, version] = writers[version], copy
            return str(self.copies[blob, version][1].output[0])
        raise OpError(
            f"the gradient needs the value that '{blob}' has before "
            f"{overwriter.type} (op {writers[version]}) overwrites it"
        )

    def last_writer(self, blob: str) -> Any:
        writers = self._writers.get(blob)
        return self.op_defs[writers[-1]] if writers else OperatorDef()

    def first_reader(self, blob: str) -> Any:
        return self._first_readers.get(blob, OperatorDef())

    def inputs_depending_on(self, blobs: Iterable[str]) -> set[tuple[int, int]]:
        """The operator and input positions whose values depend on any of `blobs`."""
        sources = {blobs} if isinstance(blobs, str) else set(blobs)
        reached, inputs = set(sources), set()
        for position, op_def in enumerate(self.op_defs):
            found = {(position, i) for i, blob in enumerate(op_def.input) if blob in reached}
            inputs |= found
            if found:
                reached.update(op_def.output)
            else:
                reached -= set(op_def.output) - sources
        return inputs
