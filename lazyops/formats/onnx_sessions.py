"""Chooses the ONNX Runtime libraries for a model's operators."""

from __future__ import annotations

from collections.abc import Iterator
from importlib import import_module
from typing import Any

from lazyops.binary.contents import strings_in
from lazyops.errors import UnknownOpError
from lazyops.formats.onnx_model import OnnxOperator, lone_node_model
from lazyops.kinds.onnxruntime import OnnxRuntimeLibrary, switch_off_telemetry
from lazyops.registry import Library, Registry
from lazyops.registry.trigger import Trigger

_NO_SUCH_TYPE = "LazyopsNoSuchOperator"


def import_runtime() -> Any:
    switch_off_telemetry()
    try:
        return import_module("onnxruntime")
    except ModuleNotFoundError as error:
        error.add_note("pip install onnxruntime")
        raise


def runtime_library(library: Library) -> OnnxRuntimeLibrary | None:
    loadable = library._build.loadable if library._build and library.state == "loaded" else None
    return loadable if isinstance(loadable, OnnxRuntimeLibrary) else None


def load_providers(registry: Registry, operators: list[OnnxOperator]) -> list[Library]:
    """The libraries that have the operators which the runtime itself lacks."""

    def choose(trigger: Trigger) -> list[Library]:
        chosen: list[Library] = []
        for operator in operators:
            # Loading comes first, so that an absent runtime is a LoadError like any other.
            provider = next(
                (
                    each
                    for each in _loaded_candidates(trigger, operator, chosen)
                    if _has(each, operator)
                ),
                None,
            )
            if provider is None and not _knows(import_runtime().SessionOptions(), operator):
                raise _no_provider(trigger, operator)
            if provider and provider not in chosen:
                chosen.append(provider)
        return chosen

    return registry._trigger(choose)


def _loaded_candidates(
    trigger: Trigger, operator: OnnxOperator, chosen: list[Library]
) -> Iterator[Library]:
    """Loads one at a time: those that promise it, then those that may have it, likeliest first."""
    yield from chosen
    trigger.discover_all()
    possible = [
        library
        for library in trigger.registry.libraries()
        if library._may_provide(operator.name) and trigger.kind_of(library) in ("onnxruntime", None)
    ]
    promising = [library for library in possible if library._provides is not None]
    for library in promising:
        trigger.load(library, operator.name)
        yield library
    unknown = [library for library in possible if library not in promising]
    if unknown and not _is_built_in(operator):
        marks = {operator.domain.encode(), operator.type.encode()}
        for library in sorted(unknown, key=lambda each: -len(strings_in(each.path, marks))):
            trigger.load(library, operator.name)
            yield library


def _is_built_in(operator: OnnxOperator) -> bool:
    try:
        return _knows(import_runtime().SessionOptions(), operator)
    except ImportError:
        return False


def _has(library: Library, operator: OnnxOperator) -> bool:
    loaded = runtime_library(library)
    return loaded is not None and _knows(loaded.options, operator)


def _knows(options: Any, operator: OnnxOperator) -> bool:
    """A runtime cannot list its operators, but it refuses an unknown one in words of its own."""

    def complaint(about: OnnxOperator) -> str | None:
        try:
            import_runtime().InferenceSession(
                lone_node_model(about), options, ["CPUExecutionProvider"], enable_fallback=False
            )
        except Exception as error:
            return str(error)
        return None

    options.log_severity_level, options.intra_op_num_threads = 4, 1
    unknown = complaint(operator._replace(type=_NO_SUCH_TYPE)) or ""
    return complaint(operator) != unknown.replace(_NO_SUCH_TYPE, operator.type)


def _no_provider(trigger: Trigger, operator: OnnxOperator) -> UnknownOpError:
    error = trigger.explain_miss((operator.name, ""))
    if error.__cause__:
        return error
    return UnknownOpError(
        f"no operator {operator.name!r} of version {operator.version}: neither ONNX Runtime nor "
        "any registered library has it"
    )
