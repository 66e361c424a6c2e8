"""Compile C or C++ sources into an operator library."""

from __future__ import annotations

import argparse
import os
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

import lazyops
from lazyops.binary.manifest import read_manifest
from lazyops.cli.output import CommandError, print_lines
from lazyops.errors import LoadError

_CXX_SUFFIXES = (".cc", ".cpp", ".cxx", ".C")
_FLAGS = ["-shared", "-fPIC", "-O3", "-ffp-contract=off", "-fvisibility=hidden", "-Wall"]


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s SOURCE... [-o LIBRARY] [COMPILER_FLAG...]"
    parser.epilog = "Other flags go to the compiler, which is $CC (or $CXX for C++) if that is set."
    parser.add_argument("sources", nargs="+", metavar="SOURCE", help="a C, C++ or object file")
    parser.add_argument("-o", "--output", metavar="LIBRARY", help="libNAME.so by default")


def execute(options: argparse.Namespace) -> int:
    sources = [Path(source) for source in options.sources]
    output = Path(options.output or f"lib{sources[0].stem}.so")
    for source in sources:
        if not source.is_file():
            raise CommandError(f"{source}: {'not a file' if source.exists() else 'no such file'}")
        if output.exists() and output.samefile(source):
            raise CommandError(f"the output would overwrite the source {source}")
    if output.is_dir() or not output.parent.is_dir():
        raise CommandError(f"cannot write {output}: name a file in a folder that exists")

    # Writing over a library would crash every process that has it loaded. A rename does not.
    with tempfile.TemporaryDirectory(dir=output.parent, prefix=".lazyops-") as folder:
        built = Path(folder, output.name)
        _compile(sources, built, options.compiler_arguments)
        names = _declared_names(str(built))
        os.replace(built, output)
    print_lines(f"built {output}: {', '.join(names)}")
    return 0


def _compile(sources: list[Path], output: Path, arguments: list[str]) -> None:
    is_cxx = any(source.suffix in _CXX_SUFFIXES for source in sources)
    variable, default = ("CXX", "c++") if is_cxx else ("CC", "cc")
    try:
        compiler = shlex.split(os.environ.get(variable, "")) or [default]
    except ValueError as error:
        raise CommandError(f"cannot read ${variable}: {error}") from None
    if shutil.which(compiler[0]) is None:
        raise CommandError(f"found no compiler {compiler[0]!r}: install one, or set ${variable}")
    command = [*compiler, *_FLAGS, *(["-std=c++20"] if is_cxx else []), "-I", lazyops.get_include()]
    # A compiler takes a leading "-" or "@" for something other than a file.
    command += [os.path.join(".", source) for source in sources]
    command += ["-o", str(output), "-Wl,--no-undefined", *arguments, "-lm"]
    if status := subprocess.run(command).returncode:
        raise CommandError(f"{compiler[0]} failed with status {status}")


def _declared_names(path: str) -> list[str]:
    try:
        entries = read_manifest(path).entries
        for entry in entries:
            entry.parse_signature(path)
    except LoadError as error:
        raise CommandError(f"the result is not usable: {error.detail}") from None
    if not entries:
        raise CommandError("the sources declare no operator: add an LZ_OPERATOR (see lazyops.h)")
    return sorted({entry.name for entry in entries})
