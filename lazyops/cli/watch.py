"""Run a Python program, and explain each native load that fails in it."""

from __future__ import annotations

import argparse
import os
import sys

from lazyops.cli.output import CommandError

# With -P and this order, a folder named lazyops beside the program cannot hide ours.
_START = (
    "from lazyops.watching import main; import os, sys; sys.path.insert(0, os.getcwd()); main()"
)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-m", action="store_true", dest="is_module", help="PROGRAM is a module")
    parser.add_argument("program", metavar="PROGRAM", help="a script")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="passed on to it")


def execute(options: argparse.Namespace) -> int:
    if not options.is_module and not os.path.exists(options.program):
        raise CommandError(f"there is no script {options.program}")
    words = ["-m"] * options.is_module + [options.program, *options.arguments]
    # A new interpreter, so that the program meets none of this command's imports or handlers.
    os.execv(sys.executable, [sys.executable, "-Pc", _START, *words])
