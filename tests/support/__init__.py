"""Helpers shared by the tests."""

import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
DIGITS = ROOT / "examples" / "digits"


def compile_library(output, source, *flags, cxx=False):
    """Compile source text into a shared library that can include lazyops.h."""
    compiler = ["g++", "-std=c++20", "-x", "c++"] if cxx else ["gcc", "-x", "c"]
    includes = [f"-I{ROOT / 'lazyops' / 'include'}", f"-I{ROOT / 'plugins'}"]
    command = [*compiler, "-", "-x", "none", "-shared", "-fPIC", *includes, "-o", output, *flags]
    subprocess.run([str(word) for word in command], input=source, text=True, check=True)
    return Path(output)


def run_python(source, *arguments, timeout=120, **options):
    """Run a program in a new interpreter, insist that it succeeds, and return what it printed."""
    command = [sys.executable, "-c", textwrap.dedent(source), *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)
    assert result.returncode == 0, f"exit {result.returncode}\n{result.stdout}\n{result.stderr}"
    return result.stdout


def run_pytest(*arguments, **options):
    """Run tests in a new interpreter, insist that all pass unskipped, and return their number."""
    program = "import sys, pytest; sys.exit(pytest.main(sys.argv[1:]))"
    printed = run_python(
        program, "-q", "-p", "no:cacheprovider", *arguments, timeout=280, **options
    )
    summary = printed.splitlines()[-1]
    assert "skipped" not in summary, printed
    return int(summary.split()[0])


def is_mapped(path):
    """Whether this process has loaded the library."""
    return str(Path(path).resolve()) in Path("/proc/self/maps").read_text()
