"""The blocks that `ops` opens: loops, branches, and what runs before and after a task."""

from __future__ import annotations

import operator
from typing import Self

from lazyops.formats.messages import TensorProto
from lazyops.graph import BlobReference, Net, scoped
from lazyops.jobs.tasks.builder import NetBuilder
from lazyops.runtime.plan import Part, Step, nets_in


class Block(NetBuilder):
    """A builder that takes its place in the enclosing one when it is entered."""

    def __init__(self, name: str | None = None) -> None:
        self._parent = NetBuilder.current()
        super().__init__(name)

    def __enter__(self) -> Self:
        self._parent.add(self)
        return super().__enter__()

    def _reserve_net(self) -> str:
        """Use up a net name, and return it as a stem for the names of the block's own blobs."""
        name = self.current_net().name
        self._open_net = None
        return name

    def _scratch(self, stem: str, role: str) -> BlobReference:
        return BlobReference(f"{stem}/{role}")


class Loop(Block):
    """Repeats its body a number of times, which may be a blob, or else until it stops itself."""

    def __init__(self, iters: int | str | None = None, name: str | None = None) -> None:
        super().__init__(name)
        self._count = iters if iters is None else _as_count(iters)
        self._iter: BlobReference | None = None
        self._stem = ""

    def __enter__(self) -> Self:
        if self._count is not None:
            self._parent.current_net()
            self._stem = self._reserve_net()
        return super().__enter__()

    def __exit__(self, *exception: object) -> None:
        super().__exit__(*exception)
        if self._count is not None:
            self.current_net()
        elif self._stop_blob is None and exception[0] is None:
            raise ValueError("this loop would never end: give it a count, or use ops.stop_if")

    def iter(self) -> BlobReference:
        """The int64 number of the round, from 0."""
        if not self._stem:
            raise ValueError("iter() needs a loop that has a count and has been entered")
        self._iter = self._scratch(self._stem, "iter")
        return self._iter

    def _wrap(self, parts: list[Part]) -> Step:
        if self._count is None:
            return super()._wrap(parts)
        if isinstance(self._count, int) and self._iter is None and self._stop_blob is None:
            return Step(parts, name=self.name, num_iter=self._count)
        index, one, limit = (self._scratch(self._stem, role) for role in ("iter", "one", "count"))
        stop = self._stop_blob or self._scratch(self._stem, "stop_blob")
        start, test = Net(f"{self._stem}/start"), Net(f"{self._stem}/test")
        start.const(-1, index)
        start.const(1, one)
        if isinstance(self._count, int):
            start.const(self._count, limit)
        else:
            test.Cast([self._count], [limit], to=TensorProto.INT64)
        test.Add([index, one], [index])
        test.GE([index, limit], [stop])
        return Step([start, Step([test, *parts], name=self.name, should_stop_blob=stop)])


def _as_count(iters: int | str) -> int | BlobReference:
    if isinstance(iters, str):
        return scoped(iters)
    if (count := operator.index(iters)) < 0:
        raise ValueError(f"a loop cannot run {count} times")
    return count


class StopGuard(Block):
    """Runs its body once. `ops.stop_if` leaves the block, and no more."""

    def __init__(self, has_stopped_blob: str | None = None, name: str | None = None) -> None:
        super().__init__(name)
        self._has_stopped = has_stopped_blob

    def __enter__(self) -> Self:
        self._has_stopped = self._parent.current_net().const(True, self._has_stopped)
        return super().__enter__()

    def __exit__(self, *exception: object) -> None:
        self.current_net().const(False, self._has_stopped)
        super().__exit__(*exception)

    def has_stopped(self) -> BlobReference:
        """A bool that says, after the block, whether it was left early."""
        if not isinstance(self._has_stopped, BlobReference):
            raise ValueError("has_stopped() needs a block that has been entered")
        return self._has_stopped

    def _wrap(self, parts: list[Part]) -> Step:
        return self._until_stopped(parts, only_once=True)


class Branch(Block):
    """Runs its body if its condition holds and no earlier branch of the chain has run."""

    def __init__(
        self,
        condition: str | None,
        name: str | None = None,
        *,
        after: Branch | None = None,
        private: bool = False,
    ) -> None:
        super().__init__(name)
        self._condition = None if condition is None else scoped(condition)
        self._after = after
        self._private = private
        self._stem = ""

    def __enter__(self) -> Self:
        if not self._private and (self._after is None or self._condition is not None):
            self._parent.current_net()
        self._stem = self.current_net().name if self._private else self._reserve_net()
        self.current_net()
        return super().__enter__()

    def Elif(self, condition: str, name: str | None = None) -> Branch:
        return self._next(condition, name or self.name)

    def Else(self, name: str | None = None) -> Branch:
        return self._next(None, name or self.name)

    def _next(self, condition: str | None, name: str | None) -> Branch:
        if self._condition is None:
            raise ValueError("nothing can follow Else")
        return Branch(condition, name, after=self, private=self._private)

    def _wrap(self, parts: list[Part]) -> Step:
        skip, settled = self._scratch(self._stem, "skip"), self._scratch(self._stem, "settled")
        test = Net(f"{self._stem}/test")
        if self._condition is None:
            test.const(True, settled)
        else:
            test.Copy([self._condition], [settled])
        test.Not([settled], [skip])
        if self._after is not None:
            earlier = self._scratch(self._after._stem, "settled")
            test.Or([skip, earlier], [skip])
            test.Or([settled, earlier], [settled])
        body = self._until_stopped(parts, only_once=True)
        body.create_workspace = self._private
        return Step([test, body], name=self.name, should_stop_blob=skip, only_once=True)


class Condition(Block):
    """The test of a `While`: its last operator's output."""

    def __enter__(self) -> Self:
        if not isinstance(self._parent, While) or self._parent.get():
            raise ValueError("ops.Condition() must come first in ops.WhileNet()")
        return super().__enter__()

    def __exit__(self, *exception: object) -> None:
        super().__exit__(*exception)
        if exception[0] is not None:
            return
        op_defs = [op_def for net in nets_in(self.to_step()) for op_def in net.Proto().op]
        if not op_defs or not op_defs[-1].output:
            raise ValueError("ops.Condition() must end with an operator that gives a bool")
        self._parent._stop_blob = stop = BlobReference(f"{op_defs[-1].output[-1]}/stop_blob")
        negate = Net(f"{stop}/set")
        negate.Not([BlobReference(op_defs[-1].output[-1])], [stop])
        self._children.append(negate)


class While(Block):
    """Repeats while its `Condition` holds. The blobs that it makes stay inside it."""

    def __exit__(self, *exception: object) -> None:
        super().__exit__(*exception)
        if exception[0] is None and not any(isinstance(child, Condition) for child in self.get()):
            raise ValueError("ops.WhileNet() needs an ops.Condition()")

    def _wrap(self, parts: list[Part]) -> Step:
        return Step(super()._wrap(parts), name=self.name, create_workspace=True)


class SetupBlock(NetBuilder):
    """A block that does not run where it is written: a task or a group finds it under `key`."""

    def __init__(self, key: str, name: str | None = None, *, at_exit: bool = False) -> None:
        NetBuilder.current()._attachments.setdefault(key, []).append(self)
        super().__init__(name)
        self._at_exit = at_exit

    def setup(self, init_net: Net) -> Step | None:
        return None if self._at_exit else self.to_step()

    def exit(self, exit_net: Net) -> Step | None:
        return self.to_step() if self._at_exit else None


class Reporter(SetupBlock):
    """A block that runs at intervals beside a task or a group."""

    def __init__(self, key: str, interval_ms: int, name: str | None = None) -> None:
        super().__init__(key, name)
        self._interval_ms = interval_ms

    def _wrap(self, parts: list[Part]) -> Step:
        body = self._until_stopped(parts, only_once=True)
        return Step(body, name=self.name, run_every_ms=self._interval_ms)
