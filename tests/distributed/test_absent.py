"""A build without Gloo and hiredis."""

import subprocess

import pytest

from lazyops.binary.manifest import read_manifest
from support import ROOT, run_python
from support.ranks import plugin_path

PROJECT = """
cmake_minimum_required(VERSION 3.20)
project(absent NONE)
function(lazyops_plugin)
endfunction()
add_subdirectory(${PLUGINS}/gloo gloo)
add_subdirectory(${PLUGINS}/store store)
"""

LOOK_UP = """
    import sys
    import lazyops.binary, lazyops.kinds  # The new __path__ would hide them.
    from lazyops.distributed import FileStore, World
    lazyops.__path__ = [sys.argv[1]]
    for name in sys.argv[2:]:
        try:
            lazyops.lookup(name)
        except lazyops.UnknownOpError as error:
            print(repr(str(error)))
"""


@pytest.mark.parametrize(
    ("plugin", "package"), [("gloo_ops", "libgloo-dev"), ("redis_store", "libhiredis-dev")]
)
def test_looking_up_a_missing_operator_says_what_to_do(tmp_path, plugin, package):
    names = [entry.name for entry in read_manifest(str(plugin_path(plugin))).entries]
    (tmp_path / "CMakeLists.txt").write_text(PROJECT)
    options = ["-DLAZYOPS_WITH_GLOO=OFF", "-DLAZYOPS_WITH_REDIS=OFF", f"-DPLUGINS={ROOT}/plugins"]
    for arguments in (["-B", "build", *options], ["--install", "build", "--prefix", tmp_path]):
        subprocess.run(["cmake", *arguments], cwd=tmp_path, check=True, capture_output=True)
    messages = run_python(LOOK_UP, tmp_path / "lazyops", *names).splitlines()
    assert len(messages) == len(names) > 0
    assert all(f"apt install {package}" in message for message in messages)
