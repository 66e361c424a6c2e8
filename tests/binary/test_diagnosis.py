"""Faults that the loader refuses cleanly, and explains badly."""

import ctypes
import itertools
import sys

import pytest

from lazyops.binary.checks import check_library
from lazyops.binary.diagnosis import diagnose
from support.elf import overwrite
from support.faults import BIG_TLS, CALLER, HEALTHY, KERNEL, shared

_numbers = itertools.count()


def failure(path):
    check_library(str(path))
    with pytest.raises(OSError) as caught:
        ctypes.CDLL(str(path))
    error = diagnose(str(path), str(caught.value))
    assert error.library == str(path)
    return error


def needing(folder, soname):
    """A library that needs one of this name, which does not exist."""
    stub = shared(folder / "libstub.so", KERNEL, f"-Wl,-soname,{soname}")
    root = shared(folder / "libroot.so", CALLER.format("kernel"), needs=stub)
    stub.unlink()
    return root


@pytest.fixture
def dependency(tmp_path):
    """A path whose name no other test has loaded."""
    return tmp_path / f"libdiagnosed{next(_numbers)}.so"


@pytest.mark.parametrize(
    ("soname", "reason", "mention"),
    [
        ("libcuda.so.999", "missing_dependency", "NVIDIA CUDA driver"),
        ("libcudart.so.999", "missing_dependency", "CUDA toolkit"),
        ("libtorch_absent.so", "missing_dependency", "import torch"),
        ("libpython3.4m.so.1.0", "python_mismatch", "built for Python 3.4"),
        ("lib\x1b[31m$(red).so", "missing_dependency", r"lib\x1b[31m$(red).so"),
    ],
)
def test_well_known_dependencies(tmp_path, soname, reason, mention):
    error = failure(needing(tmp_path, soname))
    assert error.reason == reason
    assert mention in error.detail + error.hint


def test_a_missing_dependency_says_where_it_was_sought(tmp_path):
    root = needing(tmp_path, "libgone.so.2")
    (tmp_path / "libgone.so.1").touch()
    error = failure(root)
    assert f"{tmp_path}, ld.so.cache, the system folders" in error.detail
    assert "has libgone.so.1 instead" in error.hint


def test_a_dependency_beside_a_library_that_does_not_look_there(tmp_path, dependency):
    shared(dependency, KERNEL)
    flags = (f"-L{tmp_path}", f"-l:{dependency.name}")
    assert "$ORIGIN" in failure(shared(tmp_path / "liba.so", CALLER.format("kernel"), *flags)).hint


def test_a_library_path_that_was_set_too_late(tmp_path, monkeypatch):
    root = needing(tmp_path, "liblate.so")
    (tmp_path / "late").mkdir()
    shared(tmp_path / "late" / "liblate.so", KERNEL)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path / "late"))
    assert "before starting Python" in failure(root).hint


def test_a_folder_that_appeared_after_the_loader_first_looked(tmp_path, dependency):
    shared(dependency, KERNEL)
    flags = (f"-L{tmp_path}", f"-l:{dependency.name}", "-Wl,-rpath,$ORIGIN/new")
    root = shared(tmp_path / "liba.so", CALLER.format("kernel"), *flags)
    assert "was not found" in failure(root).detail
    (tmp_path / "new").mkdir()
    dependency.rename(tmp_path / "new" / dependency.name)
    assert "restart Python" in failure(root).hint


def test_a_dependency_for_another_machine(tmp_path, dependency):
    root = shared(tmp_path / "liba.so", CALLER.format("kernel"), needs=shared(dependency, KERNEL))
    overwrite(dependency, 18, (243).to_bytes(2, sys.byteorder))
    error = failure(root)
    assert error.reason == "wrong_platform"
    assert f"{dependency} is built for RISC-V" in error.detail


def test_all_undefined_symbols_are_counted_in_the_library_that_has_them(tmp_path, dependency):
    names = [f"absent_{number}" for number in range(8)]
    source = "".join(f"int {name}(void);" for name in names) + "int puts(const char *);"
    source += f'int kernel(void) {{ return puts("") + {"() + ".join(names)}(); }}'
    root = shared(tmp_path / "liba.so", CALLER.format("kernel"), needs=shared(dependency, source))
    error = failure(root)
    assert error.reason == "undefined_symbol"
    assert f"and 3 more (through {dependency.name})" in error.detail


@pytest.mark.parametrize(
    ("defined", "declared", "mention"),
    [
        ("int scale(int, double)", "int scale(int, float)", "defines scale(int, double)"),
        ("int scale(int, float)", 'extern "C" int scale(int, float)', 'extern "C"'),
        ('extern "C" int scale(int, float)', "int scale(int, float)", 'extern "C"'),
    ],
)
def test_a_near_miss_is_pointed_out(tmp_path, dependency, defined, declared, mention):
    shared(dependency, defined + "{ return 1; }", cxx=True)
    source = declared + "; int entry() { return scale(1, 2); }"
    root = shared(tmp_path / "liba.so", source, "-Wl,--no-as-needed", needs=dependency, cxx=True)
    error = failure(root)
    assert error.reason == "undefined_symbol"
    assert mention in str(error)


def test_a_symbol_of_a_library_that_is_loaded_but_not_linked(tmp_path, dependency):
    ctypes.CDLL(str(shared(dependency, "int forgotten(void) { return 1; }")))
    error = failure(shared(tmp_path / "liba.so", CALLER.format("forgotten")))
    assert error.hint == f"link it against {dependency.name}"


def test_an_old_abi_caller_of_a_new_abi_function_that_returns_a_string(tmp_path, dependency):
    api = "#include <string>\nnamespace acme { std::string title(int); }\n"
    shared(dependency, api + "std::string acme::title(int) { return {}; }", cxx=True)
    source = api + "int entry() { return acme::title(1).size(); }"
    flags = ("-D_GLIBCXX_USE_CXX11_ABI=0", "-Wl,--no-as-needed")
    error = failure(shared(tmp_path / "liba.so", source, *flags, needs=dependency, cxx=True))
    assert error.reason == "abi_mismatch"
    assert "acme::title(int)" in error.detail
    assert "liba.so with -D_GLIBCXX_USE_CXX11_ABI=1" in error.hint


def test_an_extension_for_another_python(tmp_path):
    path = tmp_path / "ops.cpython-399-x86_64-linux-gnu.so"
    error = failure(shared(path, CALLER.format("_PyFuture_Call")))
    assert error.reason == "python_mismatch"
    assert "another Python (3.99)" in error.detail


def test_a_build_for_a_newer_glibc(tmp_path):
    (tmp_path / "versions").write_text("GLIBC_2.999 { global: kernel; };")
    flags = ("-Wl,-soname,libm.so.6", f"-Wl,--version-script={tmp_path}/versions")
    future = shared(tmp_path / "libfuture.so", KERNEL, *flags)
    error = failure(shared(tmp_path / "liba.so", CALLER.format("kernel"), needs=future))
    assert error.reason == "symbol_version"
    assert "GLIBC_2.999 of libm.so.6" in error.detail
    assert "/libm.so.6, goes only up to GLIBC_2." in error.detail
    assert "newer Linux" in error.hint


def test_an_older_copy_that_was_loaded_first(tmp_path, dependency):
    def build(path, version):
        (tmp_path / "versions").write_text(f"{version} {{ global: kernel; }};")
        flags = (f"-Wl,-soname,{dependency.name}", f"-Wl,--version-script={tmp_path}/versions")
        return shared(path, KERNEL, *flags)

    ctypes.CDLL(str(build(tmp_path / "libold.so", "RT_1.9")))
    newer = build(dependency, "RT_1.10")
    error = failure(shared(tmp_path / "liba.so", CALLER.format("kernel"), needs=newer))
    assert "libold.so, goes only up to RT_1.9" in error.detail
    assert error.hint.startswith(f"{dependency} has that version")


def test_static_tls_of_a_dependency(tmp_path, dependency):
    shared(dependency, BIG_TLS.replace("op_entry", "kernel"))
    error = failure(shared(tmp_path / "liba.so", CALLER.format("kernel"), needs=dependency))
    assert error.reason == "static_tls"
    assert "1,048,576 bytes" in error.detail
    assert f"LD_PRELOAD={dependency}" in error.hint


def test_a_library_that_forbids_dlopen(tmp_path):
    error = failure(shared(tmp_path / "liba.so", HEALTHY, "-Wl,-z,nodlopen"))
    assert error.reason == "not_shared"


def test_a_library_for_another_unix(tmp_path):
    overwrite(shared(tmp_path / "liba.so", HEALTHY), 7, b"\x09")
    assert failure(tmp_path / "liba.so").reason == "wrong_platform"


def test_the_files_tell_the_cause_in_any_language(tmp_path):
    path = str(shared(tmp_path / "liba.so", CALLER.format("absent")))
    assert diagnose(path, f"{path}: symbole non défini : absent").reason == "undefined_symbol"


def test_an_unknown_failure_keeps_the_words_of_the_loader(tmp_path):
    error = diagnose(str(shared(tmp_path / "liba.so", HEALTHY)), "out of memory")
    assert error.reason == "load_failed"
    assert "out of memory" in error.detail
