"""A build without Gloo and hiredis, or with a Gloo that is not supported."""

import re
import shutil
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


PROJECT_WITH_GLOO = """
cmake_minimum_required(VERSION 3.20)
project(other_gloo CXX)
set(CMAKE_CXX_STANDARD 20)
add_library(Threads::Threads INTERFACE IMPORTED)
function(lazyops_plugin name)
  add_library(${name}_plugin MODULE ${ARGN})
endfunction()
add_subdirectory(${PLUGINS}/gloo gloo)
"""

# Each is a change that a later Gloo has made.
LATER_CHANGES = [
    ("transport/pair.h", "virtual void close() = 0;", r"\g<0> virtual bool isConnected() = 0;"),
    ("context.h", "virtual ~Context", "~Context"),
    ("barrier_all_to_all.h", "sendBuffers_", "otherBuffers_"),
]


@pytest.mark.parametrize(
    ("header", "old", "new"), LATER_CHANGES, ids=["pair", "context", "barrier"]
)
def test_an_unsupported_gloo_is_left_out_and_explained(tmp_path, header, old, new):
    def cmake(*arguments):
        subprocess.run(["cmake", *arguments], cwd=tmp_path, check=True, capture_output=True)

    plugin_path("gloo_ops")
    (tmp_path / "CMakeLists.txt").write_text(PROJECT_WITH_GLOO)
    cmake("-B", "build", f"-DPLUGINS={ROOT}/plugins")
    assert not list(tmp_path.rglob("*.absent"))

    cache = (tmp_path / "build/CMakeCache.txt").read_text()
    installed = re.search("GLOO_INCLUDE_DIR:PATH=(.*)", cache)[1]
    changed = shutil.copytree(f"{installed}/gloo", tmp_path / "later/gloo") / header
    changed.write_text(re.sub(re.escape(old), new, changed.read_text()))
    cmake("-B", "build", f"-DGLOO_INCLUDE_DIR={tmp_path}/later")
    cmake("--build", "build")
    cmake("--install", "build", "--prefix", tmp_path)
    message = run_python(LOOK_UP, tmp_path / "lazyops", "Allreduce")
    assert f"does not support the version in {tmp_path}/later" in message
    assert "Debian 12 or 13" in message
