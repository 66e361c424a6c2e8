"""Show what a library provides and needs, without loading it."""

from __future__ import annotations

import argparse

import lazyops
from lazyops.binary.dependencies import Dependencies
from lazyops.binary.elf.linked import read_linked
from lazyops.binary.manifest import read_manifest
from lazyops.cli.listing import operators_of, title
from lazyops.cli.output import add_json_option, print_json, print_lines, print_table
from lazyops.kinds.build import Build


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("library", metavar="LIBRARY", help="the path of a shared library")
    parser.add_argument(
        "--trial",
        action="store_true",
        help="if the file does not name its operators, load it in a child process to learn them",
    )
    add_json_option(parser)


def execute(options: argparse.Namespace) -> int:
    library = lazyops.Registry().register(options.library)
    operators = operators_of(library, by_trial=options.trial)
    build = Build(library.path)
    kind = build.kind_name
    entries = read_manifest(library.path).entries
    features = sorted({feature for entry in entries for feature in entry.cpu_features})
    needs = _direct_dependencies(library.path)
    if options.json:
        print_json(
            {
                "path": library.path,
                "kind": kind,
                "operators": operators,
                "cpu_features": features,
                "dependencies": [{"name": name, "path": path} for name, path in needs.items()],
            }
        )
        return 0
    print_lines(f"{library.path}: a library of kind {kind}")
    if features:
        print_lines(f"needs a CPU with {', '.join(features)}")
    print()
    if operators:
        rows = ((each["signature"] or title(each), each["doc"]) for each in operators)
        print_table(["Operator", "Description"], rows)
    elif build.kind.why_no_operators:
        print_lines(f"{build.kind.why_no_operators}.")
    elif options.trial:
        print_lines("Loading it declares no operator.")
    else:
        print_lines("It has no manifest, so only loading it would show any operators: add --trial.")
    if needs:
        print()
        absent = "missing or unusable: see `lazyops check`"
        print_table(["Needs", "File"], ((name, path or absent) for name, path in needs.items()))
    return 0


def _direct_dependencies(path: str) -> dict[str, str | None]:
    dependencies = Dependencies(read_linked(path))
    providers = {name: dependencies.provider(name) for name in dependencies.root.needed}
    return {name: linked.path if linked else None for name, linked in providers.items()}
