"""Run nets in order, on the arrays of an .npz file."""

from __future__ import annotations

import argparse
import os
from typing import Any

import lazyops
from lazyops.cli.output import (
    CommandError,
    add_json_option,
    print_json,
    print_lines,
    print_table,
)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("nets", nargs="+", metavar="NET", help="a NetDef file, binary or text")
    parser.add_argument("--input", metavar="IN.npz", help="arrays to feed before the last net")
    parser.add_argument("--output", metavar="OUT.npz", help="where to write the results")
    parser.add_argument(
        "--fetch",
        action="append",
        metavar="BLOB",
        help="a blob to take as a result, instead of the last net's outputs; may be repeated",
    )
    parser.add_argument(
        "--library",
        action="append",
        default=[],
        metavar="PATH",
        help="an operator library to register; may be repeated",
    )
    add_json_option(parser)


def execute(options: argparse.Namespace) -> int:
    from lazyops.cli import npz
    from lazyops.formats.atomic_file import replacing
    from lazyops.formats.net_file import read_net
    from lazyops.graph.dataflow import results_of

    if options.output:
        _check_output(options.output, [*options.nets, options.input, *options.library])
    for path in options.library:
        lazyops.register(path)
    workspace = lazyops.Workspace()
    loads: dict[str, dict[str, Any]] = {}
    try:
        nets = [read_net(path) for path in options.nets]
        inputs = npz.read_arrays(options.input) if options.input else {}
        if options.input:
            _check_inputs_are_used(options.input, list(inputs), nets[-1])
        for net in nets:
            if net is nets[-1]:
                workspace.update(inputs)
            workspace.run(net)
            for library in lazyops.libraries():
                if library.state == "loaded":
                    loads.setdefault(library.path, _describe_load(library, net))
    except (TypeError, ValueError) as error:
        raise CommandError(str(error)) from None

    results = {}
    for name in options.fetch or results_of(nets[-1]):
        if name not in workspace:
            raise CommandError(f"no net made a blob named {name!r}")
        results[name] = npz.storable(name, workspace[name])
    if options.output:
        with replacing(options.output) as file:
            npz.write_arrays(file, results)
    _report(list(loads.values()), results, options)
    return 0


def _check_output(output: str, sources: list[str | None]) -> None:
    """Before a run that may take long."""
    if os.path.isdir(output) or not os.path.isdir(os.path.dirname(output) or "."):
        raise CommandError(f"cannot write {output}: name a file in a folder that exists")
    for source in filter(None, sources):
        if os.path.exists(source) and os.path.exists(output) and os.path.samefile(source, output):
            raise CommandError(f"the output would overwrite {source}")


def _check_inputs_are_used(path: str, names: list[str], net: Any) -> None:
    """An init net often fills the input with a placeholder, so a wrong name would go unnoticed."""
    from lazyops.graph.dataflow import free_inputs

    read = free_inputs(net)
    if read and set(read).isdisjoint(names):
        raise CommandError(
            f"the last net reads none of the arrays in {path} ({_some(names)}); "
            f"it reads {_some(read)}"
        )


def _some(names: list[str]) -> str:
    return ", ".join(names[:8]) + (", ..." if len(names) > 8 else "") or "it is empty"


def _describe_load(library: lazyops.Library, net: Any) -> dict[str, Any]:
    why, seconds = library.loaded_for, library.load_seconds
    return {"path": library.path, "loaded_for": why, "net": net.name, "seconds": seconds}


def _report(
    loads: list[dict[str, Any]], results: dict[str, Any], options: argparse.Namespace
) -> None:
    if options.json:
        outputs = [
            {"name": name, "dtype": str(array.dtype), "shape": array.shape}
            for name, array in results.items()
        ]
        print_json({"libraries": loads, "outputs": outputs})
        return
    print_table(
        ["Loaded", "Why", "Time"],
        (
            (
                os.path.basename(load["path"]),
                f"{load['loaded_for']}, in net {load['net']!r}",
                f"{load['seconds'] * 1000:.2f} ms",
            )
            for load in loads
        ),
    )
    print()
    print_table(
        ["Output", "Type", "Shape"],
        ((name, str(array.dtype), str(list(array.shape))) for name, array in results.items()),
    )
    print_lines("", f"wrote {options.output}" if options.output else "use --output to save them")
