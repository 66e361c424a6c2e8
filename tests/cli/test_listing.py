"""`lazyops ops` and `lazyops inspect`."""

import os
import subprocess
import sys

import pytest

from support import compile_library, run_python
from support.cli import complaint, lazyops_command, succeed, succeed_with_json
from support.faults import KERNEL, shared

# Loading this would end the command.
SOURCE = r"""
#include <lazyops.h>
#include <stdlib.h>
int kernel(void);
__attribute__((constructor)) static void start(void) { abort(); }
static LzStatus run(LzCall *call) { return kernel(); }
LZ_OPERATOR(a, "odd::Pool[fast](x; int size=2) -> y", "Pools [bold]well\033[2J.", .run = run);
LZ_OPERATOR(b, "odd::Pool(x; int size=2) -> y", "Pools.\nAt length.", .run = run);
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    folder = tmp_path_factory.mktemp("odd")
    gone = shared(folder / "libgone.so", KERNEL)
    path = shared(folder / "libodd.so", SOURCE, needs=gone)
    gone.unlink()
    return path


def test_ops_lists_everything_and_loads_nothing(library):
    source = """
        import sys
        from lazyops.cli import main
        assert main(["ops", "--library", sys.argv[1]]) == 0
        assert "/plugins/lib" not in open("/proc/self/maps").read()
    """
    rows = {line.split()[0]: line for line in run_python(source, library).splitlines() if line}
    assert {"Add", "FC", "odd::Pool"} <= rows.keys()
    assert rows["odd::Pool[fast]"].endswith(r"Pools [bold]well\x1b[2J.")


def test_ops_shows_one_operator_in_full(library):
    environment = {**os.environ, "LAZYOPS_LIBRARIES": str(library)}
    shown = succeed("ops", "odd::Pool", env=environment)
    assert "odd::Pool(x; int size=2) -> y\n  Pools.\n  At length.\n" in shown
    listed = succeed_with_json("ops", "odd::*", env=environment)
    assert [operator["engine"] for operator in listed] == ["", "fast"]


def test_ops_goes_on_past_a_broken_installed_library(tmp_path):
    environment = {**os.environ, "LAZYOPS_LIBRARIES": str(tmp_path / "libabsent.so")}
    result = lazyops_command("ops", "FC", env=environment)
    assert result.returncode == 0 and result.stdout.startswith("FC(")
    assert "libabsent.so" in result.stderr


def test_ops_suggests_names(capsys):
    assert "did you mean Softmax" in complaint(capsys, "ops", "softmx")


def test_a_closed_pipe_ends_the_command_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "lazyops", "ops", "--json"]
    result = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (result.returncode, result.stderr) == (141, b"")


def test_inspect(library):
    report = succeed_with_json("inspect", library)
    assert (report["path"], report["kind"]) == (str(library), "native")
    assert [operator["name"] for operator in report["operators"]] == ["odd::Pool"] * 2
    needs = {dependency["name"]: dependency["path"] for dependency in report["dependencies"]}
    assert needs["libgone.so"] is None and os.path.isfile(needs["libc.so.6"])

    shown = succeed("inspect", library, env={**os.environ, "PYTHONIOENCODING": "ascii"})
    assert "odd::Pool[fast](x; int size=2) -> y" in shown and "\x1b" not in shown


def test_inspect_a_plain_library(tmp_path):
    assert "no manifest" in succeed("inspect", compile_library(tmp_path / "liba.so", "int x;"))


def test_inspect_explains_what_is_not_a_library(tmp_path, capsys):
    os.mkfifo(tmp_path / "lib\x1b[0m.so")
    assert "FIFO" in complaint(capsys, "inspect", tmp_path / "lib\x1b[0m.so")
    assert "path" in complaint(capsys, "inspect", "")
