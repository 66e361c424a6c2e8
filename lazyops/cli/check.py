"""Try to load libraries, each in a process of its own, and explain the failures."""

from __future__ import annotations

import argparse
import math
from typing import Any

import lazyops
from lazyops.binary.checks import EXECUTABLE_STACK_HINT, wants_executable_stack
from lazyops.cli.output import add_json_option, print_json, print_lines


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "libraries", nargs="*", metavar="LIBRARY", help="by default, all that are installed"
    )
    parser.add_argument(
        "--timeout", type=_seconds, metavar="SECONDS", help="how long each may take to load"
    )
    add_json_option(parser)


def _seconds(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a positive number of seconds")


def execute(options: argparse.Namespace) -> int:
    if options.libraries:
        registry = lazyops.Registry()
        libraries = list(dict.fromkeys(registry.register(path) for path in options.libraries))
    else:
        libraries = lazyops.default_registry.libraries(installed=True)
    reports = []
    for library in libraries:
        reports.append(_check(library, options.timeout))
        if not options.json:
            _print_report(reports[-1])
    failures = sum(not report["ok"] for report in reports)
    if options.json:
        print_json(reports)
    else:
        print_lines("", f"{len(reports) - failures} passed, {failures} failed")
    return 1 if failures else 0


def _check(library: lazyops.Library, timeout: float | None) -> dict[str, Any]:
    from lazyops.registry.trial import try_in_child

    report: dict[str, Any] = {"library": library.path, "ok": True, "error": None, "warnings": []}
    try:
        library.describe()
        if library.kind != "python" and wants_executable_stack(library.path):
            warning = "it asks for an executable stack, which glibc 2.41 and SELinux refuse"
            report["warnings"].append(f"{warning}: {EXECUTABLE_STACK_HINT}")
        try_in_child(library.path, library.kind, timeout)
    except lazyops.LoadError as error:
        cause = {"reason": error.reason, "message": error.detail, "hint": error.hint}
        report.update(ok=False, error=cause)
    return report


def _print_report(report: dict[str, Any]) -> None:
    print_lines(f"{'ok' if report['ok'] else 'FAILED':<6}  {report['library']}")
    if error := report["error"]:
        print_lines(f"        {error['reason']}: {error['message']}")
        print_lines(f"        hint: {error['hint']}")
    print_lines(*(f"        warning: {warning}" for warning in report["warnings"]))
