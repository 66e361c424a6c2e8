import ctypes
import os
import sysconfig
import threading

import pytest

import lazyops
from lazyops._native import dl
from support import compile_library, is_mapped
from support.libraries import constructor, write_plugin


def load(path):
    return lazyops.Registry().register(path).load()


def test_symbols_stay_local_and_the_soname_is_listed(tmp_path):
    path = compile_library(tmp_path / "liba.so", "int only_here;", "-Wl,-soname,libnamed.so.1")
    load(path)
    assert not hasattr(ctypes.CDLL(None), "only_here")
    assert (str(path), "libnamed.so.1") in dl.loaded_libraries()


@pytest.mark.parametrize("name", ["$ORIGIN/liba.so", "lib${LIB}.so", "a b;'é/lib$x.so"])
def test_a_path_is_only_a_path(name, tmp_path):
    registry = lazyops.Registry()
    registry.register(write_plugin(tmp_path / name, "A", value=1))
    assert registry.ops.A() == 1


def test_a_bad_signature_is_refused_before_the_load(tmp_path):
    path = write_plugin(tmp_path / "liba.so", "A(x y")
    with pytest.raises(lazyops.LoadError, match="signature of A"):
        load(path)
    assert not is_mapped(path)


def test_a_table_that_is_not_exported_is_named(tmp_path):
    (tmp_path / "hide.map").write_text("{ local: *; };")
    flags = [f"-Wl,--version-script={tmp_path / 'hide.map'}"]
    with pytest.raises(lazyops.LoadError, match="does not export lz_operator_op0"):
        load(write_plugin(tmp_path / "liba.so", "A", flags=flags))


def test_a_constructor_that_uses_python_has_the_gil(tmp_path):
    source = "#include <Python.h>\nint had_gil;" + constructor("had_gil = PyGILState_Check()")
    path = compile_library(tmp_path / "liba.so", source, f"-I{sysconfig.get_path('include')}")
    load(path)
    assert ctypes.c_int.in_dll(ctypes.CDLL(path), "had_gil").value == 1


def test_other_threads_run_during_any_other_constructor(tmp_path):
    (started, start), (finished, finish) = os.pipe(), os.pipe()
    body = f"""char byte = 0; struct pollfd wait = {{{finished}, POLLIN, 0}};
        answered = write({start}, &byte, 1) && poll(&wait, 1, 20000)"""
    extra = "#include <poll.h>\nint answered;" + constructor(body)
    path = write_plugin(tmp_path / "liba.so", "A", extra=extra)
    thread = threading.Thread(target=lambda: os.write(finish, os.read(started, 1)), daemon=True)
    thread.start()
    load(path)
    thread.join()
    had_answer = ctypes.c_int.in_dll(ctypes.CDLL(path), "answered").value
    path.unlink()  # So that no later trial replays it.
    for descriptor in (started, start, finished, finish):
        os.close(descriptor)
    assert had_answer


def test_a_folder_named_like_that_of_the_built_ins_earns_no_trust(tmp_path):
    path = write_plugin(tmp_path / "lazyops" / "plugins" / "liba.so", "A(x y")
    with pytest.raises(lazyops.LoadError, match="signature of A"):
        load(path)
    assert not is_mapped(path)
