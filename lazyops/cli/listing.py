"""Operators as `ops` and `inspect` show them."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TypedDict

import lazyops
from lazyops.cli.output import print_table


class Listed(TypedDict):
    name: str
    engine: str
    signature: str
    doc: str
    library: str


def operators_of(library: lazyops.Library, *, by_trial: bool = False) -> list[Listed]:
    """Without loading. Where the file does not say, the names that were promised for it."""
    declared = library.describe()
    if declared is None and by_trial:
        from lazyops.registry.trial import try_in_child

        declared = try_in_child(library.path, library.kind)
    if declared is None:
        texts = {(name, ""): ("", "") for name in library.ops}
    else:
        texts = {key: (found.signature, found.doc) for key, found in declared.items()}
    return [
        Listed(name=name, engine=engine, signature=signature, doc=doc, library=library.path)
        for (name, engine), (signature, doc) in sorted(texts.items())
    ]


def title(operator: Listed) -> str:
    return f"{operator['name']}[{operator['engine']}]" if operator["engine"] else operator["name"]


def print_summaries(operators: Sequence[Listed]) -> None:
    print_table(
        ["Operator", "Library", "Description"],
        (
            (title(each), os.path.basename(each["library"]), each["doc"].partition("\n")[0])
            for each in operators
        ),
    )
