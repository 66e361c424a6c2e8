"""Says why an operator is missing."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lazyops.errors import UnknownOpError, printable

if TYPE_CHECKING:
    from lazyops.registry import Library
    from lazyops.registry.trigger import Trigger


def suspects_for(trigger: Trigger, name: str) -> list[Library]:
    """The failed libraries that provide a name, followed by those that might."""
    certain = [library for library in trigger.catalog.offering(name) if library.error]
    possible = [
        library
        for library in trigger.registry.libraries()
        if library.error and library._offers is None and library._may_provide(name)
    ]
    return list(dict.fromkeys(certain + possible))


def explain_miss(
    trigger: Trigger, name: str, suspects: list[Library], may_be_namespace: bool
) -> UnknownOpError:
    causes = [_failure(library, name) for library in suspects]
    causes += [
        f"{library.path} may provide it, but is still loading and waits for this very lookup"
        for library in trigger.unfinished
        if library._may_provide(name)
    ]
    causes += _mistaken_requests(trigger, name)
    if not any(name in library.ops or library._provides for library in suspects):
        causes += _nearest_names(trigger, name)
    what = "operator or namespace" if may_be_namespace and name[:1].islower() else "operator"
    lines = [f"no {what} {name!r}" + (f": {causes[0]}" if causes else ""), *causes[1:]]
    errors = [library.error for library in suspects if library.error]
    lines += [f"hint: {errors[0].hint}"] if errors and errors[0].hint else []
    error = UnknownOpError("\n  ".join(map(printable, lines)))
    error.__cause__ = errors[0] if errors else None
    # Left unset, Python would fill this in and append a guess of its own to the traceback.
    error.name = ""
    return error


def _failure(library: Library, name: str) -> str:
    whose = "its library" if name in library.ops else "a library that might provide it"
    detail = library.error.detail if library.error else "it is being tried again"
    return f"{whose} failed to load: {library.path}: {detail}"


def _mistaken_requests(trigger: Trigger, name: str) -> list[str]:
    mistakes = []
    for library in trigger.registry.libraries():
        if library._offers is None or not library._build:
            continue
        if library.kind == "onnxruntime" and library._provides and library._may_provide(name):
            mistakes.append(f"{library.path} serves ONNX models alone: see onnx_session_options")
            continue
        is_declared = any(key[0] == name for key in library._build.loadable.declarations or ())
        if is_declared and library._provides == frozenset():
            mistakes.append(f"{library.path} has it, but is only required: register it too")
        elif is_declared and not library._may_provide(name):
            mistakes.append(f"{library.path} has it, but its `provides` leaves it out")
        elif not is_declared and name in (library._provides or ()):
            mistakes.append(f"{library.path} was registered as providing it, but does not")
    return mistakes


def _nearest_names(trigger: Trigger, name: str) -> list[str]:
    from difflib import get_close_matches

    def bare(name: str) -> str:
        return name.rpartition("::")[2].lower()

    known = trigger.list_ops(keep_unopened=True)
    names = {other.lower(): other for other in known if other != name}
    nearest = [other for other in names.values() if bare(other) == bare(name)]
    nearest += [names[other] for other in get_close_matches(name.lower(), names, cutoff=0.7)]
    quoted = [repr(other) for other in dict.fromkeys(nearest)]
    if quoted:
        return [f"did you mean {' or '.join(quoted[:3])}?"]
    namespace, namespaces = name.partition("::")[0], trigger.catalog.namespaces()
    alike = () if namespace in namespaces else get_close_matches(namespace, namespaces, 1, 0.7)
    return [f"did you mean the namespace {other!r}?" for other in alike]
