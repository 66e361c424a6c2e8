"""Caffe2's spellings of plans and execution steps. `core` exports them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from lazyops.caffe2.python._net import Net
from lazyops.formats.messages import NetDef
from lazyops.graph import Net as AnyNet
from lazyops.graph import current_name_scope
from lazyops.runtime import plan
from lazyops.runtime.plan import Step


class ExecutionStep(Step):
    def __init__(self, name: str, nets: Any = None, num_iter: int | None = None) -> None:
        super().__init__(() if nets is None else nets, name=name, num_iter=num_iter)

    @classmethod
    def of(cls, step: Step) -> ExecutionStep:
        """The same step, with Caffe2's methods."""
        if isinstance(step, ExecutionStep):
            return step
        spelled = cls.__new__(cls)
        spelled.__dict__ = vars(step)
        return spelled

    def __str__(self) -> str:
        return self.name

    def Name(self) -> str:
        return self.name

    def Proto(self) -> Any:
        """A copy of the step as a message."""
        return plan.Plan([self]).Proto().execution_step[0]

    def HasNets(self) -> bool:
        return any(isinstance(part, AnyNet) for part in self.parts)

    def HasSubsteps(self) -> bool:
        return bool(self.Substeps())

    def Nets(self) -> list[AnyNet]:
        return plan.Plan([self]).nets()

    def get_net(self, name: str) -> AnyNet:
        return {net.name: net for net in self.Nets()}[name]

    def Substeps(self) -> list[ExecutionStep]:
        return [self.of(part) for part in self.parts if isinstance(part, Step)]

    def AddSubstep(self, substep: Step) -> ExecutionStep:
        self.parts += Step(substep).parts
        return self

    def SetIter(self, num_iter: int) -> None:
        self.num_iter = num_iter

    def SetCreateWorkspace(self, create_workspace: bool) -> None:
        self.create_workspace = create_workspace

    def SetNumConcurrentInstances(self, num_concurrent_instances: int) -> None:
        self.num_concurrent_instances = num_concurrent_instances

    def SetOnlyOnce(self, only_once: bool) -> None:
        self.only_once = only_once

    def SetShouldStopBlob(self, should_stop_blob: str) -> None:
        self.should_stop_blob = should_stop_blob

    def SetConcurrentSubsteps(self, concurrent_substeps: bool) -> None:
        self.concurrent_substeps = concurrent_substeps

    def RunEveryMillis(self, interval: int) -> None:
        self.run_every_ms = interval

    def SetReportNet(self, report_net: AnyNet, report_interval: float) -> None:
        self.parts.append(Step(report_net, run_every_ms=round(1000 * report_interval)))


class Plan(plan.Plan):
    def __init__(self, name_or_step: str | Step) -> None:
        if isinstance(name_or_step, Step):
            super().__init__([name_or_step], name=name_or_step.name)
        elif isinstance(name_or_step, str):
            super().__init__(name=name_or_step)
        else:
            raise TypeError(f"expected a name or a step, got {type(name_or_step).__name__}")

    @classmethod
    def create_from_proto(cls, plan_proto: Any) -> Plan:
        nets = {name: Net(net.Proto()) for name, net in plan.nets_by_name(plan_proto).items()}
        made = cls(plan_proto.name)
        made.steps = [ExecutionStep._from_proto(step, nets) for step in plan_proto.execution_step]
        return made

    def __str__(self) -> str:
        return self.name

    def Nets(self) -> list[AnyNet]:
        return self.nets()

    def Steps(self) -> list[ExecutionStep]:
        return [ExecutionStep.of(step) for step in self.steps]

    def AddStep(self, step: Step) -> None:
        if not isinstance(step, Step):
            raise TypeError(f"expected an execution step, got {type(step).__name__}")
        self.steps.append(step)


def execution_step(
    default_name: str,
    steps_or_nets: Any,
    num_iter: int | None = None,
    report_net: AnyNet | None = None,
    report_interval: float | None = None,
    concurrent_substeps: bool | None = None,
    should_stop_blob: str | None = None,
    only_once: bool | None = None,
    num_concurrent_instances: int | None = None,
    create_workspace: bool = False,
    run_every_ms: int | None = None,
) -> ExecutionStep:
    if isinstance(steps_or_nets, AnyNet | NetDef | Step):
        steps_or_nets = [steps_or_nets]
    elif not isinstance(steps_or_nets, Iterable):
        steps_or_nets = [] if steps_or_nets is None else [steps_or_nets]
    parts = [to_execution_step(item) if _is_builder(item) else item for item in steps_or_nets]
    # Caffe2 runs the nets of a step in turn, whatever the step says.
    may_be_concurrent = any(isinstance(part, Step) for part in parts)
    step = ExecutionStep.of(
        Step(
            parts,
            name=default_name,
            num_iter=num_iter,
            should_stop_blob=should_stop_blob,
            only_once=bool(only_once),
            concurrent_substeps=bool(concurrent_substeps) and may_be_concurrent,
            num_concurrent_instances=num_concurrent_instances if may_be_concurrent else None,
            create_workspace=create_workspace,
            run_every_ms=run_every_ms,
        )
    )
    if report_net is not None:
        if report_interval is None:
            raise ValueError("a report_net needs a report_interval, in seconds")
        step.SetReportNet(report_net, report_interval)
    return step


def scoped_execution_step(name: str, *args: Any, **kwargs: Any) -> ExecutionStep:
    return execution_step(current_name_scope() + name, *args, **kwargs)


def to_execution_step(step_or_nets: Any, default_name: str | None = None) -> ExecutionStep:
    if _is_builder(step_or_nets):
        step_or_nets = step_or_nets.to_step()
    if isinstance(step_or_nets, Step):
        return ExecutionStep.of(step_or_nets)
    return execution_step(default_name or "step", step_or_nets)


def _is_builder(candidate: object) -> bool:
    return hasattr(type(candidate), "to_step")
