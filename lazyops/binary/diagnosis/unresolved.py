"""Explains undefined symbols, by looking for what the library's author meant to link to."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from lazyops.binary.dependencies import Dependencies
from lazyops.binary.diagnosis.demangle import demangle
from lazyops.binary.elf.linked import Linked
from lazyops.binary.elf.symbols import read_symbols
from lazyops.errors import LoadError, excerpt

MAX_SYMBOLS_SHOWN = 5
MAX_NAMESAKES = 2000

# NumPy's two tables look like Python's own symbols.
_PYTHON_SYMBOL = re.compile(r"_?Py(?!Array_|UFunc_)[A-Z_]")
_PYTHON_TAG = re.compile(r"\.cpython-(\d)(\d+)")


def python_hint(version: str) -> str:
    return f"install or build the library for Python {version}"


def explain_undefined(
    dependencies: Dependencies, user: Linked, reported: str | None
) -> LoadError | None:
    """The loader names only the first symbol, `reported`. None if every symbol is defined."""
    process, missing = dependencies.process, unresolved_symbols(dependencies, user)
    if reported is not None:
        missing = [reported, *(symbol for symbol in missing if symbol != reported)]
    if not missing:
        return None

    path = dependencies.root.path
    if python_symbols := [symbol for symbol in missing if _PYTHON_SYMBOL.match(symbol)]:
        tag = _PYTHON_TAG.search(os.path.basename(user.path))
        version = f" ({tag[1]}.{tag[2]})" if tag else ""
        message = (
            f"{user.needs(_listed(python_symbols))}, which Python {process.python} does not have: "
            f"it is built for another Python{version}"
        )
        return LoadError(path, "python_mismatch", message, python_hint(process.python))

    linked = {other: process.defined_in(other) for other in linked_paths(dependencies)}
    others = {
        other: process.defined_in(other) for other, _ in process.libraries() if other not in linked
    }
    providers = {other: names for other, names in (linked | others).items() if other != user.path}
    for symbol in missing[:MAX_SYMBOLS_SHOWN]:
        if error := _explain_abi_mismatch(path, user, symbol, providers):
            return error
    noun = "symbol" if len(missing) == 1 else "symbols"
    verb = "is" if len(missing) == 1 else "are"
    message = f"{user.needs(f'the {noun} {_listed(missing)}')}, which {verb} undefined"
    remark, hint = _suggest(missing[0], providers, others)
    return LoadError(path, "undefined_symbol", message + remark, hint)


def unresolved_symbols(dependencies: Dependencies, user: Linked) -> list[str]:
    process = dependencies.process
    defined = map(process.defined_in, linked_paths(dependencies))
    unresolved = read_symbols(user.path).undefined.difference(*defined)
    return sorted(symbol for symbol in unresolved if not process.defines(symbol))


def linked_paths(dependencies: Dependencies) -> list[str]:
    """Every library in which the loader looks for symbols, besides the global ones."""
    libraries = list(dependencies.libraries)
    seen: set[str] = set()
    for linked in libraries:
        for name in linked.needed:
            if name not in seen and dependencies.loaded_path(name):
                seen.add(name)
                if provider := dependencies.provider(name):
                    libraries.append(provider)
    return [linked.path for linked in libraries]


def _listed(symbols: list[str]) -> str:
    shown = ", ".join(demangle(symbol)[:300] for symbol in symbols[:MAX_SYMBOLS_SHOWN])
    hidden = len(symbols) - MAX_SYMBOLS_SHOWN
    return f"{shown} and {hidden:,} more" if hidden > 0 else shown


def _without_abi(name: str) -> str:
    return name.replace("[abi:cxx11]", "").replace("__cxx11::", "").replace(" ", "")


def _function_name(name: str) -> str:
    return _without_abi(name).partition("(")[0]


def _namesakes(symbol: str, providers: dict[str, frozenset[str]]) -> Iterator[tuple[str, str]]:
    """(library, symbol) for each definition of the same name, whatever its parameters."""
    name = demangle(symbol)
    before_brackets = re.split(r"[(<\[]", name)[0]
    words = re.findall(r"\w+", before_brackets.rpartition(" ")[2])
    # Demangling everything would take seconds, and a namesake spells out the same identifiers.
    parts = [f"{len(word)}{word}" for word in words]
    parts = [part for part in parts if part in symbol or name == symbol]
    if not parts:
        return
    budget = MAX_NAMESAKES
    for path, defined in providers.items():
        alike = [other for other in defined if parts[-1] in other or other == before_brackets]
        for other in sorted(alike):
            if other == symbol or (other != before_brackets and not all(p in other for p in parts)):
                continue
            budget -= 1
            if budget < 0:
                return
            if _function_name(demangle(other)) == _function_name(name):
                yield path, other


def _explain_abi_mismatch(
    path: str, user: Linked, symbol: str, providers: dict[str, frozenset[str]]
) -> LoadError | None:
    name = demangle(symbol)
    for provider, other in _namesakes(symbol, providers):
        uses_new, offers_new = "cxx11" in symbol, "cxx11" in other
        if uses_new != offers_new and _without_abi(demangle(other)) == _without_abi(name):
            return LoadError(
                path,
                "abi_mismatch",
                f"{user.needs(name)} as built with _GLIBCXX_USE_CXX11_ABI={uses_new:d}, but "
                f"{excerpt(provider)} is built with _GLIBCXX_USE_CXX11_ABI={offers_new:d}",
                f"rebuild {excerpt(os.path.basename(user.path))} with "
                f"-D_GLIBCXX_USE_CXX11_ABI={offers_new:d}, or use a matching build of the other",
            )
    return None


def _suggest(
    symbol: str, providers: dict[str, frozenset[str]], unlinked: dict[str, frozenset[str]]
) -> tuple[str, str]:
    """A remark for the message, and the hint."""
    for path, defined in unlinked.items():
        if symbol in defined:
            remark = f"; {excerpt(path)} defines it, but is not among its dependencies"
            return remark, f"link it against {excerpt(os.path.basename(path))}"
    for path, other in _namesakes(symbol, providers):
        remark = f"; {excerpt(path)} defines {excerpt(demangle(other))}"
        if symbol.startswith("_Z") != other.startswith("_Z"):
            language = "C++" if other.startswith("_Z") else "C"
            return f"{remark} as {language}", 'declare it extern "C" on both sides, and rebuild'
        name = excerpt(os.path.basename(path))
        return remark, f"it was built against another version of {name}: rebuild it with this one"
    return "", (
        "link it against the library that defines this, or use the version of that library that it "
        "was built with; linking with -Wl,--no-undefined finds such faults at build time"
    )
