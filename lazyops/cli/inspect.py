"""Show what a library provides and needs, without loading it."""

from __future__ import annotations

import argparse
import contextlib
from collections import Counter
from typing import Any

import lazyops
from lazyops.binary.cuda_libraries import installed_copy
from lazyops.binary.elf.fatbin import read_gpu_code, target_names
from lazyops.binary.gpu_fit import judge
from lazyops.binary.manifest import read_manifest
from lazyops.cli.gpu_options import add_gpu_options, chosen_machine
from lazyops.cli.listing import operators_of, title
from lazyops.cli.output import add_json_option, print_json, print_lines, print_table
from lazyops.kinds.build import Build
from lazyops.machine.gpu import Machine


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("library", metavar="LIBRARY", help="the path of a shared library")
    parser.add_argument(
        "--trial",
        action="store_true",
        help="if the file does not name its operators, load it in a child process to learn them",
    )
    add_gpu_options(parser)
    add_json_option(parser)


def execute(options: argparse.Namespace) -> int:
    machine = chosen_machine(options)
    library = lazyops.Registry().register(options.library)
    operators = operators_of(library, by_trial=options.trial)
    build = Build(library.path)
    kind = build.kind_name
    entries = read_manifest(library.path).entries
    features = sorted({feature for entry in entries for feature in entry.cpu_features})
    cuda, gpu = _gpu_facts(library.path, machine)
    needs = _direct_dependencies(build, cuda)
    if options.json:
        print_json(
            {
                "path": library.path,
                "kind": kind,
                "operators": operators,
                "cpu_features": features,
                "cuda": cuda,
                "gpu": gpu,
                "dependencies": [{"name": name, "path": path} for name, path in needs.items()],
            }
        )
        return 0
    print_lines(f"{library.path}: a library of kind {kind}")
    if features:
        print_lines(f"needs a CPU with {', '.join(features)}")
    if cuda:
        print_lines(f"needs CUDA {cuda}")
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
    if gpu:
        _print_gpu(gpu)
    if needs:
        print()
        absent = "missing or unusable: see `lazyops check`"
        print_table(["Needs", "File"], ((name, path or absent) for name, path in needs.items()))
    return 0


def _gpu_facts(path: str, machine: Machine | None) -> tuple[int | None, dict[str, Any] | None]:
    """The CUDA major that it needs, and the report on its GPU code."""
    verdict = judge(path, machine)
    try:
        code = read_gpu_code(path)
    except lazyops.LoadError:  # The verdict says why, and the rest of the file is still of use.
        code = None
    if code and not code.sources:
        return code.cuda, None
    sources = code.sources if code else []
    counts = Counter(tuple(target_names(source)) for source in sources)
    error = verdict.error
    return code.cuda if code else None, {
        "targets": target_names(image for source in sources for image in source),
        "sources": [{"targets": names, "count": count} for names, count in counts.most_common()],
        "machine": str(verdict.machine) if verdict.machine else None,
        "no_gpu": verdict.no_gpu,
        "error": error and {"reason": error.reason, "message": error.detail, "hint": error.hint},
        "warnings": verdict.warnings,
    }


def _print_gpu(gpu: dict[str, Any]) -> None:
    print()
    if gpu["sources"]:
        rows = ((" ".join(each["targets"]), str(each["count"])) for each in gpu["sources"])
        print_table(["GPU targets", "Source files"], rows)
        print()
    if len(gpu["sources"]) > 1:
        print_lines("Its source files differ in their targets, so a GPU may run only some kernels.")
    if gpu["machine"]:
        print_lines(f"machine: {gpu['machine']}")
    if gpu["no_gpu"]:
        print_lines("To ask about a GPU, name it, as in --gpu sm_90.")
    elif error := gpu["error"]:
        print_lines(f"{error['reason']}: {error['message']}", f"hint: {error['hint']}")
    elif gpu["machine"] and not gpu["warnings"]:
        print_lines("All its kernels run there.")
    print_lines(*(f"warning: {warning}" for warning in gpu["warnings"]))


def _direct_dependencies(build: Build, cuda: int | None) -> dict[str, str | None]:
    from lazyops.cli.file_checks import dependencies_of
    from lazyops.packages.observe import environment_of

    dependencies = dependencies_of(build, environment_of())
    providers = {name: dependencies.provider(name) for name in dependencies.root.needed}
    paths = {name: linked.path if linked else None for name, linked in providers.items()}
    for unmet in dependencies.unmet:
        if unmet.name in paths:
            with contextlib.suppress(lazyops.LoadError):
                paths[unmet.name] = installed_copy(unmet, cuda)
    return paths
