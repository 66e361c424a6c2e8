"""The checks look at the files that the system loader would map, and refuse only on proof."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from lazyops._native import dl
from lazyops.binary.checks import check_library, wants_executable_stack
from lazyops.binary.search import CACHE_PATH, cache_entries
from lazyops.errors import LoadError
from lazyops.machine.cpu import supported_levels
from support import run_python
from support.elf import set_dynamic
from support.faults import CALLER, HEALTHY, KERNEL, cut_in_half, shared

LIBC = Path(next(path for path, soname in dl.loaded_libraries() if soname == "libc.so.6"))
RPATH, RUNPATH = "-Wl,--disable-new-dtags,-rpath,", "-Wl,--enable-new-dtags,-rpath,"

# Prints our verdict, and then the loader's own: the load is done in a child that may die.
COMPARE = """
    import ctypes, os, sys
    from lazyops.binary.checks import check_library
    from lazyops.errors import LoadError

    *earlier, path = sys.argv[1:]
    for other in earlier:
        ctypes.CDLL(other)
    os.environ["LD_LIBRARY_PATH"] = os.path.dirname(path) + "/late"
    try:
        check_library(path)
        print("passes", flush=True)
    except LoadError as error:
        print(error.reason, flush=True)
    if not os.fork():
        os.close(2)
        os._exit(ctypes.CDLL(path).op_entry())
    print("loads" if os.waitstatus_to_exitcode(os.wait()[1]) == 42 else "fails")
"""
SOUND, CUT = ["passes", "loads"], ["truncated", "fails"]


def verdicts(*paths, library_path=""):
    environment = {**os.environ, "LD_LIBRARY_PATH": library_path}
    return run_python(COMPARE, *paths, env=environment).split()


@pytest.fixture(scope="module")
def leaf(tmp_path_factory):
    return shared(tmp_path_factory.mktemp("leaf") / "libleaf.so", KERNEL)


@pytest.fixture
def place(leaf, tmp_path):
    def place(folder, state="sound"):
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        path = Path(shutil.copy(leaf, tmp_path / folder))
        if state == "foreign":
            path.write_bytes(b"\x7fELF\1" + leaf.read_bytes()[5:])
        if state != "sound":
            cut_in_half(path)
        return path

    return place


def link(out, dependency, *flags, source=None):
    source = source or CALLER.format("kernel")
    return shared(out, source, f"-L{dependency.parent}", f"-l:{dependency.name}", *flags)


@pytest.mark.parametrize(
    ("flag", "own", "environment", "expected"),
    [
        (RPATH, "sound", "cut", SOUND),
        (RPATH, "cut", "sound", CUT),
        (RUNPATH, "sound", "cut", CUT),
        (RUNPATH, "cut", "sound", SOUND),
        (RUNPATH, "sound", "foreign", SOUND),
        (RUNPATH, "cut", "foreign", CUT),
    ],
)
def test_search_order(leaf, place, tmp_path, flag, own, environment, expected):
    place("own", own)
    folder = place("environment", environment).parent
    root = link(tmp_path / "libroot.so", leaf, flag + "/nowhere:${ORIGIN}/own")
    assert verdicts(root, library_path=f"/nowhere;{folder}") == expected


def test_a_change_to_the_environment_comes_too_late(leaf, place, tmp_path):
    place("own")
    place("late", "cut")
    assert verdicts(link(tmp_path / "libroot.so", leaf, RUNPATH + "$ORIGIN/own")) == SOUND


@pytest.mark.parametrize(("flag", "expected"), [(RPATH, CUT), (RUNPATH, SOUND)])
def test_only_an_rpath_serves_the_whole_chain(leaf, place, tmp_path, flag, expected):
    place("own", "cut")
    source = "int kernel(void); int middle(void) { return kernel(); }"
    middle = link(tmp_path / "own" / "libmiddle.so", leaf, source=source)
    flags = (flag + "$ORIGIN/own", f"-Wl,-rpath-link,{leaf.parent}")
    root = link(tmp_path / "libroot.so", middle, *flags, source=CALLER.format("middle"))
    assert verdicts(root, library_path=str(leaf.parent)) == expected


def test_the_lib_token(leaf, place, tmp_path):
    place(str(LIBC.parent).removeprefix("/usr").strip("/"), "cut")
    place("own")
    assert (
        verdicts(link(tmp_path / "libroot.so", leaf, RUNPATH + "$ORIGIN/$LIB:$ORIGIN/own")) == CUT
    )


@pytest.mark.skipif(not supported_levels(), reason="glibc-hwcaps has no folder for this CPU")
@pytest.mark.parametrize(
    ("tuned", "plain", "expected"), [("sound", "cut", SOUND), ("cut", "sound", CUT)]
)
def test_a_build_for_this_cpu_comes_first(leaf, place, tmp_path, tuned, plain, expected):
    place("own/glibc-hwcaps/x86-64-v2", tuned)
    place("own", plain)
    assert verdicts(link(tmp_path / "libroot.so", leaf, RUNPATH + "$ORIGIN/own")) == expected


def test_a_dependency_that_is_loaded_is_not_sought_again(leaf, place, tmp_path):
    place("own", "cut")
    first = link(tmp_path / "libfirst.so", leaf, RUNPATH + str(leaf.parent))
    root = link(tmp_path / "libroot.so", leaf, RUNPATH + "$ORIGIN/own")
    assert verdicts(first, root) == SOUND
    # Loaded by its path and with no SONAME, it does not answer to its bare name.
    assert verdicts(leaf, root) == CUT


def test_a_fifo_in_place_of_a_dependency_blocks_nothing(leaf, tmp_path):
    os.mkfifo(tmp_path / "libleaf.so")
    with pytest.raises(LoadError, match=r"libleaf\.so is a FIFO"):
        check_library(str(link(tmp_path / "libroot.so", leaf, RUNPATH + "$ORIGIN")))


def test_libraries_that_need_each_other(tmp_path):
    second = shared(tmp_path / "libsecond.so", KERNEL)
    first = shared(tmp_path / "libfirst.so", CALLER.format("kernel"), needs=second)
    shared(second, KERNEL, "-Wl,--no-as-needed", needs=first)
    assert verdicts(first) == SOUND


@pytest.fixture
def versioned(tmp_path):
    (tmp_path / "versions").write_text("LEAF_1 { global: kernel; };")
    leaf = shared(tmp_path / "libleaf.so", KERNEL, f"-Wl,--version-script={tmp_path}/versions")
    return shared(tmp_path / "libroot.so", CALLER.format("kernel"), needs=leaf)


def test_a_dependency_that_lost_its_symbol_versions(versioned, tmp_path):
    assert verdicts(versioned) == SOUND
    shared(tmp_path / "libleaf.so", KERNEL, "-nostdlib")
    # Whether this ends the process depends on the release of glibc.
    assert verdicts(versioned) in (["symbol_version", "fails"], SOUND)


def test_versions_of_a_dependency_that_was_edited_out(versioned):
    set_dynamic(versioned, 1, 0, new_tag=21)
    assert verdicts(versioned) == ["damaged", "fails"]


def test_the_cache_has_libc_where_the_loader_found_it():
    cache = Path(CACHE_PATH).read_bytes()
    assert any(LIBC.samefile(path) for path, _ in cache_entries(cache, "libc.so.6"))
    assert cache_entries(cache, "c.so.6") == []
    assert cache_entries(cache[:30], "libc.so.6") == []


def test_executable_stack(tmp_path):
    assert wants_executable_stack(str(shared(tmp_path / "liba.so", HEALTHY, "-Wl,-z,execstack")))
    assert not wants_executable_stack(str(shared(tmp_path / "libb.so", HEALTHY)))


def test_no_loadable_library_of_the_system_or_of_numpy_is_refused():
    numpy = Path(np.__file__).parent
    found = [*LIBC.parent.glob("*.so*"), *numpy.rglob("*.so"), *numpy.parent.glob("numpy.libs/*")]
    paths = {path.resolve() for path in found}
    refused = []
    for path in paths:
        try:
            check_library(str(path))
        except LoadError:
            refused.append(path)
    assert len(paths) - len(refused) > 50
    load = [sys.executable, "-S", "-c", "import _ctypes, sys; _ctypes.dlopen(sys.argv[1])"]
    for path in refused:
        assert subprocess.run([*load, path], capture_output=True).returncode, path
