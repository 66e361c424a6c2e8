"""Runs plans."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol, TypeAlias

import numpy as np

from lazyops._native import engine
from lazyops.errors import OpError
from lazyops.formats.messages import PlanDef
from lazyops.graph import Net
from lazyops.runtime.created_net import CreatedNet
from lazyops.runtime.plan import Part, Plan, Step, blobs_written_here, nets_in
from lazyops.runtime.plan_threads import Cancellation

Action: TypeAlias = Callable[[], None]
NetObserver: TypeAlias = Callable[[Net, CreatedNet], None]


class Place(Protocol):
    """What a plan needs of the workspace in which it runs."""

    blobs: engine.Blobs

    def create_net(self, net: Net) -> CreatedNet: ...
    def new_child(self) -> Place: ...


def run_plan(
    workspace: Place,
    plan: Plan | Step | Any,
    *,
    cancellation: Cancellation | None = None,
    on_create: NetObserver | None = None,
) -> None:
    """Run a plan, step or PlanDef to its end, or raise the first failure in any of its branches.

    Another thread can end it through `cancellation`. `on_create` hears of each net that is created
    in `workspace` itself.
    """
    if isinstance(plan, PlanDef):
        plan = Plan.from_proto(plan)
    elif not isinstance(plan, Plan | Step):
        raise TypeError(f"expected a net, a step or a plan, got {type(plan).__name__}")
    cancellation = cancellation or Cancellation()
    for step in [plan] if isinstance(plan, Step) else plan.steps:
        binder = _Binder(workspace, cancellation, on_create)
        binder.declare_outputs(step)
        cancellation.run(binder.bind(step))


class _Binder:
    """Creates the nets of steps in one workspace, for one thread, and returns what runs them."""

    def __init__(
        self, workspace: Place, cancellation: Cancellation, on_create: NetObserver | None = None
    ) -> None:
        self._workspace = workspace
        self._cancellation = cancellation
        self._on_create = on_create
        self._created: dict[int, CreatedNet] = {}

    def declare_outputs(self, part: Part) -> None:
        """Settle which blobs live here, before any net or child workspace looks for them."""
        for name in blobs_written_here(part):
            self._workspace.blobs.declare(name)

    def bind(self, part: Part) -> Action:
        if not isinstance(part, Step):
            return partial(self._create(part).run, 1, self._cancellation.check)
        if part.create_workspace:
            return partial(self._run_in_child, part)
        return self._bind_here(part)

    def _create(self, net: Net) -> CreatedNet:
        if id(net) not in self._created:
            self._created[id(net)] = self._workspace.create_net(net)
            if self._on_create:
                self._on_create(net, self._created[id(net)])
        return self._created[id(net)]

    def _bind_for_new_thread(self, part: Part) -> Action:
        # An operator's instance runs on one thread at a time, so threads share no created net.
        return _Binder(self._workspace, self._cancellation, self._on_create).bind(part)

    def _run_in_child(self, step: Step) -> None:
        binder = _Binder(self._workspace.new_child(), self._cancellation)
        for part in step.parts:
            binder.declare_outputs(part)
        binder._bind_here(step)()

    def _bind_here(self, step: Step) -> Action:
        step._check()
        parts: list[Part] = []
        reports: list[tuple[Action, float]] = []
        for part in step.parts:
            if isinstance(part, Step) and part.run_every_ms:
                reports.append((self._bind_for_new_thread(part), part.run_every_ms / 1000))
            elif _has_work(part):
                parts.append(part)
        rounds = self._bind_rounds(step, parts)
        return (
            partial(_run_with_reports, rounds, reports, self._cancellation) if reports else rounds
        )

    def _bind_rounds(self, step: Step, parts: list[Part]) -> Action:
        check = self._cancellation.check
        instances = step.num_concurrent_instances or 1
        count = 1 if step.num_iter is None else step.num_iter
        if parts and (instances > 1 or (step.concurrent_substeps and len(parts) > 1)):
            branches = [self._bind_for_new_thread(part) for part in parts * instances]
            actions: list[Action] = [partial(self._cancellation.run_together, branches)]
        elif len(parts) == 1 and not isinstance(parts[0], Step) and step.should_stop_blob is None:
            return partial(self._create(parts[0]).run, count, check)
        else:
            actions = [self.bind(part) for part in parts]
        if step.should_stop_blob is None:
            return partial(_repeat, actions, count, check)
        should_stop = _stop_test(self._workspace, step.name, step.should_stop_blob)
        # Even with nothing to run, the step waits for its blob, which another thread may set.
        return partial(_repeat_until, actions or [check], should_stop, step.only_once, check)


def _repeat(actions: list[Action], count: int, check: Action) -> None:
    for _ in itertools.repeat(None, count if actions else 0):
        for action in actions:
            check()
            action()


def _repeat_until(
    actions: list[Action], should_stop: Callable[[], bool], only_once: bool, check: Action
) -> None:
    for action in actions if only_once else itertools.cycle(actions):
        check()
        action()
        if should_stop():
            return


def _stop_test(workspace: Place, step_name: str, blob: str) -> Callable[[], bool]:
    blobs = workspace.blobs
    if not blobs.is_declared(blob):
        raise OpError(
            f"step {step_name!r} stops on the blob {str(blob)!r}, which is neither in its "
            "workspace nor made by a net that runs there"
        )

    def should_stop() -> bool:
        if not blobs.has_value(blob):
            return False
        value = blobs.fetch(blob)
        if not isinstance(value, np.ndarray) or value.dtype.kind != "b" or value.size != 1:
            raise OpError(
                f"step {step_name!r} stops on the blob {str(blob)!r}, which must be one bool, "
                f"got {value!r}"
            )
        return bool(value)

    return should_stop


def _run_with_reports(
    body: Action, reports: list[tuple[Action, float]], cancellation: Cancellation
) -> None:
    finished = threading.Event()

    def run_body() -> None:
        try:
            body()
        except BaseException as error:
            # Before the reports wake, so that they skip their last run.
            cancellation.fail(error)
            raise
        finally:
            finished.set()

    def run_report(report: Action, interval: float) -> None:
        is_last = False
        while not is_last:
            is_last = finished.wait(interval)
            cancellation.check()
            report()

    cancellation.run_together([run_body, *(partial(run_report, *report) for report in reports)])


def _has_work(part: Part) -> bool:
    return any(net.Proto().op for net in nets_in(part))
