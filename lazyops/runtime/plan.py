"""Plans: trees of steps that say how often, in what order and on how many threads nets run."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self, TypeAlias

from lazyops.formats.messages import ExecutionStep, NetDef, PlanDef
from lazyops.graph import Net

Part: TypeAlias = "Net | Step"

# Named as in the ExecutionStep message.
_SETTINGS = (
    "num_iter",
    "should_stop_blob",
    "only_once",
    "concurrent_substeps",
    "num_concurrent_instances",
    "create_workspace",
    "run_every_ms",
)


class Step:
    """Runs its parts, which are nets and other steps, in rounds.

    There are `num_iter` rounds (one by default). With a `should_stop_blob` they go on until that
    bool is true, which is checked after every part; `only_once` allows a single such round.

    `concurrent_substeps` gives each part a thread, and `num_concurrent_instances` that many.
    `create_workspace` runs the step in a new child workspace each time. A step with
    `run_every_ms` runs beside its parent at that interval, and once more when the parent ends.
    """

    def __init__(
        self,
        parts: Part | Iterable[Part] = (),
        *,
        name: str = "step",
        num_iter: int | None = None,
        should_stop_blob: str | None = None,
        only_once: bool = False,
        concurrent_substeps: bool = False,
        num_concurrent_instances: int | None = None,
        create_workspace: bool = False,
        run_every_ms: int | None = None,
    ) -> None:
        self.name = name
        self.parts: list[Part] = list(_flatten(parts))
        self.num_iter = num_iter
        self.should_stop_blob = should_stop_blob
        self.only_once = only_once
        self.concurrent_substeps = concurrent_substeps
        self.num_concurrent_instances = num_concurrent_instances
        self.create_workspace = create_workspace
        self.run_every_ms = run_every_ms
        # As Net.attachments: what the layers above want to find again.
        self.attachments: dict[str, list[Any]] = {}
        self._check()

    def __repr__(self) -> str:
        settings = "".join(f", {key}={value!r}" for key, value in self._settings().items())
        return f"<Step {self.name!r} of {len(self.parts)} parts{settings}>"

    # Caffe2's programs call this on the steps that readers make, so it cannot be a subclass's.
    def AddNet(self, net: Net) -> Self:
        self.parts += _flatten(net)
        return self

    def _settings(self) -> dict[str, Any]:
        settings = {key: getattr(self, key) for key in _SETTINGS}
        return {
            key: value
            for key, value in settings.items()
            if value is not None and value is not False
        }

    def _check(self) -> None:
        if self.num_iter is not None and self.should_stop_blob is not None:
            raise ValueError(f"step {self.name!r} has both num_iter and a should_stop_blob")
        for key, least in ("num_iter", 0), ("num_concurrent_instances", 1), ("run_every_ms", 1):
            value = getattr(self, key)
            if value is not None and value < least:
                raise ValueError(f"step {self.name!r}: {key} must be at least {least}, got {value}")

    @classmethod
    def _from_proto(cls, proto: Any, nets: Mapping[str, Net]) -> Self:
        def net_named(name: str) -> Net:
            if name not in nets:
                raise ValueError(f"step {proto.name!r} runs the net {name!r}, which the plan lacks")
            return nets[name]

        if proto.criteria_network:
            raise ValueError(f"step {proto.name!r} has a criteria_network: use a should_stop_blob")
        # Subclasses have constructors of their own.
        step = cls.__new__(cls)
        settings = {key: getattr(proto, key) for key in _SETTINGS if proto.HasField(key)}
        if not proto.substep:
            # In a message, only substeps can be concurrent.
            settings.pop("concurrent_substeps", None)
            settings.pop("num_concurrent_instances", None)
        parts: list[Part] = [net_named(name) for name in proto.network]
        parts += [cls._from_proto(substep, nets) for substep in proto.substep]
        if proto.report_net:
            interval_ms = 1000 * proto.report_interval
            parts.append(Step(net_named(proto.report_net), run_every_ms=interval_ms))
        Step.__init__(step, parts, name=proto.name, **settings)
        return step

    def _to_proto(self, net_names: Mapping[int, str]) -> Any:
        proto = ExecutionStep(name=self.name, **self._settings())
        is_concurrent = self.concurrent_substeps or self.num_concurrent_instances
        # A message holds either nets or substeps.
        if is_concurrent or any(isinstance(part, Step) for part in self.parts):
            steps = (part if isinstance(part, Step) else Step(part) for part in self.parts)
            proto.substep.extend(step._to_proto(net_names) for step in steps)
        else:
            proto.network.extend(net_names[id(net)] for net in self.parts)
        return proto


class Plan:
    """Steps that run one after another. The nets of each are created just before it starts."""

    def __init__(self, steps: Iterable[Step] = (), *, name: str = "plan") -> None:
        self.name = name
        self.steps = list(steps)

    @staticmethod
    def from_proto(proto: Any) -> Plan:
        nets = nets_by_name(proto)
        steps = [Step._from_proto(step, nets) for step in proto.execution_step]
        return Plan(steps, name=proto.name)

    def nets(self) -> list[Net]:
        """Each net once, in the order of first use."""
        return list({id(net): net for step in self.steps for net in nets_in(step)}.values())

    def Proto(self) -> Any:
        """A copy of the plan as a message. Its nets are those of `nets()`, in that order."""
        proto = PlanDef(name=self.name)
        names: dict[int, str] = {}
        taken: set[str] = set()
        for net in self.nets():
            proto.network.append(net.Proto())
            copy = proto.network[-1]
            # A message refers to its nets by name.
            while copy.name in taken:
                copy.name += f"_{len(taken)}"
            taken.add(copy.name)
            names[id(net)] = copy.name
        proto.execution_step.extend(step._to_proto(names) for step in self.steps)
        return proto


def nets_by_name(proto: Any) -> dict[str, Net]:
    nets: dict[str, Net] = {}
    for net in proto.network:
        if net.name in nets:
            raise ValueError(f"plan {proto.name!r} has two nets named {net.name!r}")
        nets[net.name] = Net.from_proto(net)
    return nets


def walk(part: Part) -> Iterator[Part]:
    """A part and all that it holds, in the order in which they run."""
    yield part
    if isinstance(part, Step):
        for inner in part.parts:
            yield from walk(inner)


def nets_in(part: Part) -> Iterator[Net]:
    return (inner for inner in walk(part) if not isinstance(inner, Step))


def blobs_written_here(part: Part) -> Iterator[str]:
    """The outputs of a part, but for those of the steps that have a workspace of their own."""
    if not isinstance(part, Step):
        for op_def in part.Proto().op:
            yield from op_def.output
    elif not part.create_workspace:
        for inner in part.parts:
            yield from blobs_written_here(inner)


def _flatten(parts: Any) -> Iterator[Part]:
    if isinstance(parts, Net | Step):
        yield parts
    elif isinstance(parts, NetDef):
        yield Net.from_proto(parts)
    elif isinstance(parts, Iterable) and not isinstance(parts, str | bytes):
        for part in parts:
            yield from _flatten(part)
    else:
        raise TypeError(f"a step holds nets and steps, got {parts!r}")
