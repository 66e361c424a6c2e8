"""Work that the nets inside a task ask to have done before and after it.

A set-up is an object with `setup(init_net)`, `exit(exit_net)` or both. Each adds operators to the
net that it is given, or returns nets and steps of its own. It is attached to a net or a step.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lazyops.graph import Net, net_name_scope
from lazyops.jobs.tasks.builder import Dialect, Runnable, as_step
from lazyops.runtime.plan import Part, Step, walk

# Once for each node of a group, for each task, and for each of its instances.
GROUP_SETUP = "local_setup"
TASK_SETUP = "task_setup"
INSTANCE_SETUP = "task_instance_setup"
GROUP_REPORT = "local_report_step"
TASK_REPORT = "report_step"


class SetupNets:
    """A set-up made of nets that exist already."""

    def __init__(
        self,
        init_nets: Sequence[Runnable] | None = None,
        exit_nets: Sequence[Runnable] | None = None,
    ) -> None:
        self.init_nets = init_nets
        self.exit_nets = exit_nets

    def __repr__(self) -> str:
        return f"SetupNets(init_nets={self.init_nets}, exit_nets={self.exit_nets})"

    def setup(self, init_net: Net) -> Sequence[Runnable] | None:
        return self.init_nets

    def exit(self, exit_net: Net) -> Sequence[Runnable] | None:
        return self.exit_nets


def attach(net: Net, key: str, setup: object) -> None:
    net.attachments.setdefault(key, []).append(setup)


def attached(key: str, part: Part) -> list[Any]:
    """Everything under `key` in a part, once each."""
    found = (item for inner in walk(part) for item in inner.attachments.get(key, ()))
    return list({id(item): item for item in found}.values())


def check_together(group: Part) -> None:
    """Let each set-up of a group object to the company that it is in."""
    company = attached(GROUP_SETUP, group)
    for setup in company:
        if hasattr(type(setup), "_check_company"):
            setup._check_company(company)


def with_reports(key: str, body: Step) -> Step:
    reports = [reporter.to_step() for reporter in attached(key, body)]
    return Step([body, *reports], name=body.name) if reports else body


def with_setups(key: str, body: Step, dialect: Dialect) -> Step:
    """The body between the set-ups that it holds. They end in the reverse of their order."""
    setups = attached(key, body)
    if not setups:
        return body
    before: list[Part] = []
    after: list[Part] = []
    with net_name_scope(body.name):
        init_net, exit_net = dialect.new_net(f"{key}/init"), dialect.new_net(f"{key}/exit")
    for setup in setups:
        if hasattr(setup, "setup") and (made := setup.setup(init_net)) is not None:
            before.append(with_setups(key, as_step(made), dialect))
        if hasattr(setup, "exit") and (made := setup.exit(exit_net)) is not None:
            after.insert(0, with_setups(key, as_step(made), dialect))
    before[:0] = [init_net] if init_net.Proto().op else []
    after += [exit_net] if exit_net.Proto().op else []
    return Step([*before, body, *after], name=body.name)
