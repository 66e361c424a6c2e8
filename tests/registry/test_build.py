"""Fallbacks, copies, and files that change."""

import shutil

import pytest

import lazyops
from lazyops.kinds.native import NativeKind
from support import is_mapped
from support.libraries import (
    COUNT_START,
    constructor,
    write_plugin,
    write_truncated,
    write_unloadable,
)

LARGE = "const char table[1 << 19] = {1};"


def test_fallbacks_are_tried_in_order_and_in_silence(tmp_path, registry, errors):
    builds = [
        write_truncated(tmp_path / "lib0.so"),
        write_unloadable(tmp_path / "lib1.so", "A"),
        write_plugin(tmp_path / "lib2.so", "A", value=2),
        write_plugin(tmp_path / "lib3.so", "A", value=3),
    ]
    library = registry.register(builds[0], fallbacks=builds[1:])
    assert registry.ops.A() == 2
    assert (library.path, library.loaded_path, errors) == (str(builds[0]), str(builds[2]), [])
    assert not is_mapped(builds[3])


def test_the_handler_hears_once_of_all_builds(tmp_path, registry, errors):
    others = [write_truncated(tmp_path / "lib1.so"), tmp_path / "lib2.so"]
    registry.register(write_unloadable(tmp_path / "lib0.so", "A"), fallbacks=others)
    with pytest.raises(lazyops.UnknownOpError, match="none of its 3 builds"):
        registry.lookup("A")
    (error,) = errors
    reasons = [each.reason for each in error.__cause__.exceptions]
    assert reasons == ["undefined_symbol", "truncated", "not_found"]
    assert all(each.detail in error.detail for each in error.__cause__.exceptions)


def test_a_build_for_another_cpu_never_starts(tmp_path, registry, errors):
    # No CPU has both of these. The manifest records a feature whether or not it is used.
    flags = ["-D__AVX512ER__=1", "-D__ARM_FEATURE_SVE2=1"]
    path = write_plugin(tmp_path / "libnew.so", "A", extra=constructor("abort()"), flags=flags)
    registry.register(path, fallbacks=write_plugin(tmp_path / "libplain.so", "A", value=2))
    assert (registry.ops.A(), errors) == (2, [])


@pytest.mark.parametrize("size", ["", LARGE], ids=["small", "large"])
@pytest.mark.parametrize("load_first", [False, True])
def test_a_copy_is_the_same_library(size, load_first, tmp_path, registry, errors, starts):
    path = write_plugin(tmp_path / "liba.so", "A", value=1, extra=size + constructor(COUNT_START))
    original = registry.register(path)
    if load_first:
        original.load()
    copy = registry.register(shutil.copy(path, tmp_path / "libcopy.so"))
    assert registry.ops.A() == 1
    assert (copy.state, copy.loaded_path, errors) == ("loaded", original.path, [])
    assert starts() == 1


def test_a_copy_is_known_after_the_original_is_deleted(tmp_path, registry, errors, starts):
    path = write_plugin(tmp_path / "liba.so", "A", extra=constructor(COUNT_START))
    copy = shutil.copy(path, tmp_path / "libcopy.so")
    registry.register(path).load()
    path.unlink()
    assert registry.register(copy).load().state == "loaded"
    assert (starts(), errors) == (1, [])


def test_large_files_that_differ_late_are_not_copies(tmp_path, starts):
    path = write_plugin(tmp_path / "liba.so", "A", extra=LARGE + constructor(COUNT_START))
    data = bytearray(path.read_bytes())
    data[400_000] ^= 1
    (tmp_path / "libb.so").write_bytes(data)
    for name in ("liba.so", "libb.so"):
        lazyops.Registry().register(tmp_path / name).load()
    assert starts() == 2


@pytest.mark.parametrize("first", ["Old", "New"])
def test_a_file_replaced_after_its_manifest_was_read_is_read_again(first, tmp_path, registry):
    library = registry.register(write_plugin(tmp_path / "liba.so", "Old"))
    registry.has_op("Add")
    assert library.ops == ("Old",)
    write_plugin(library.path, "New", value=2)
    assert registry.has_op(first) == (first == "New")
    assert registry.ops.New() == 2
    assert library.ops == ("New",)


def test_a_file_cut_after_its_manifest_was_read_fails_cleanly(tmp_path, registry, errors):
    library = registry.register(write_plugin(tmp_path / "liba.so", "A"))
    registry.has_op("Add")
    write_truncated(library.path)
    assert not registry.has_op("A")
    assert [error.reason for error in errors] == ["truncated"]


def test_a_file_that_never_stops_changing_fails(tmp_path, registry, errors, monkeypatch):
    path = write_plugin(tmp_path / "liba.so", "A")
    monkeypatch.setattr(NativeKind, "check_before_load", lambda *_: not write_plugin(path, "A"))
    registry.register(path).load()
    assert [error.reason for error in errors] == ["changing"]


def test_a_new_file_at_the_path_of_a_loaded_one_is_really_loaded(tmp_path):
    for value in range(3):
        registry = lazyops.Registry()
        registry.register(write_plugin(tmp_path / "liba.so", "A", value=value))
        assert registry.ops.A() == value
