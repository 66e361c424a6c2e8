import os
import subprocess
import sys

import pytest

from lazyops.binary.search import glibc_version
from support import compile_library, run_python
from support.cli import succeed_with_json
from support.elf import overwrite
from support.gpu import INSTALLED
from support.libraries import write_plugin

LOAD = """
    import sys, lazyops
    try:
        lazyops.register(sys.argv[1], isolate="isolate" in sys.argv).load()
        assert lazyops.ops.A() == 7
    except lazyops.LoadError as error:
        print(error.reason, error)
    print(*{line.split()[-1] for line in open("/proc/self/maps")})
"""


def library(folder, name, *needed, source="", flags=()):
    folder.mkdir(parents=True, exist_ok=True)
    flags = [f"-Wl,-soname,{name}", "-Wl,--no-as-needed", *needed, *flags]
    return compile_library(folder / name, source, *flags)


@pytest.fixture
def site(tmp_path):
    return tmp_path / "site*[packages]"


@pytest.fixture
def environment(site, tmp_path):
    places = {"PYTHONPATH": site, "CONDA_PREFIX": tmp_path / "conda", "XDG_CACHE_HOME": tmp_path}
    kept = {name: value for name, value in os.environ.items() if name != "LD_LIBRARY_PATH"}
    return kept | {name: str(path) for name, path in places.items()}


@pytest.fixture
def load(environment, tmp_path):
    """Loads a plugin that needs these libraries. Returns the failure, and the files mapped."""

    def load(*needed, flags=(), before=lambda: None, mode="", extra=""):
        flags = ["-Wl,--no-as-needed", *map(str, needed), *flags]
        path = write_plugin(tmp_path / "liba.so", "A", value=7, extra=extra, flags=flags)
        before()
        failure, _, mapped = run_python(LOAD, path, mode, env=environment)[:-1].rpartition("\n")
        ours = {file for file in mapped.split() if file.startswith(str(tmp_path))}
        return failure, ours - {str(path)}

    return load


def paths(*files):
    return set(map(str, files))


def test_the_real_cublas(environment, tmp_path):
    cublas = INSTALLED / "cublas" / "nvidia" / "cu13" / "lib" / "libcublas.so.13"
    assert cublas.exists(), "cuBLAS is not installed: run scripts/install-cuda"
    source = """int cublasGetProperty(int, int *);
        int major(void) { int value = 0; cublasGetProperty(0, &value); return value; }"""
    path = compile_library(tmp_path / "liba.so", source, cublas)
    environment["PYTHONPATH"] = str(INSTALLED / "cublas")
    program = """
        import ctypes, sys, lazyops
        lazyops.register(sys.argv[1]).load()
        print(ctypes.CDLL(sys.argv[1]).major(), sys.argv[2] in open("/proc/self/maps").read())
    """
    # Where the system has a cuBLAS of its own, that one is to be used.
    plain = [sys.executable, "-c", "import ctypes, sys; ctypes.CDLL(sys.argv[1])", path]
    needs_help = subprocess.run(plain, env=environment, capture_output=True).returncode != 0
    assert run_python(program, path, cublas.resolve(), env=environment) == f"13 {needs_help}\n"


@pytest.mark.parametrize(
    "folder", ["nvidia/cu97/lib", "nvidia/cublas/lib", "../conda/lib", "../conda/targets/x/lib"]
)
def test_each_place(folder, load, site, environment, tmp_path):
    site.mkdir()
    cublas = library((site / folder).resolve(), "libcublas.so.97")
    library(site / "nvidia" / "a" / "lib", "libcublas.so.96")
    assert load(cublas) == ("", paths(cublas))
    report = succeed_with_json("inspect", tmp_path / "liba.so", env=environment)
    assert {"name": cublas.name, "path": str(cublas)} in report["dependencies"]


@pytest.mark.parametrize("mode", ["", "isolate"])
def test_dependencies_of_dependencies(mode, load, site, tmp_path):
    link = library(site / "nvidia/nvjitlink/lib", "libnvJitLink.so.97")
    sparse = library(site / "nvidia/cusparse/lib", "libcusparse.so.96", link)
    middle = library(tmp_path / "own", "libmiddle.so", sparse)
    loaded = load(middle, flags=[f"-Wl,-rpath,{middle.parent}"], mode=mode)
    assert loaded == ("", paths(link, sparse, middle))


@pytest.mark.parametrize(("major", "folder"), [(96, "cusparse"), (97, "cu97"), (98, "cu98")])
def test_a_soname_that_several_majors_share(major, folder, load, site):
    folders = ("cu97", "cu98", "cusparse")
    copies = {each: library(site / f"nvidia/{each}/lib", "libcusparse.so.95") for each in folders}
    runtime = library(site / "nvidia/runtime/lib", f"libcudart.so.{major}")
    assert load(runtime, copies["cu97"]) == ("", paths(runtime, copies[folder]))


def test_what_the_loader_finds_is_left_to_it(load, site, tmp_path):
    library(site / "nvidia/cu97/lib", "libcublas.so.97")
    own = library(tmp_path / "own", "libcublas.so.97")
    assert load(own, flags=[f"-Wl,-rpath,{own.parent}"]) == ("", paths(own))


def test_no_second_copy_is_loaded(load, site):
    library(site / "nvidia/a/lib", "libcublasLt.so.97")
    light = library(site / "nvidia/b/lib", "libcublasLt.so.97")
    cublas = library(light.parent, "libcublas.so.97", light, flags=["-Wl,-rpath,$ORIGIN"])
    assert load(cublas, light) == ("", paths(cublas, light))


@pytest.mark.parametrize("name", ["libcuda.so.97", "libcurl.so.97"])
def test_other_libraries_are_not_sought(name, load, tmp_path):
    failure, mapped = load(library(tmp_path / "conda/lib", name))
    assert failure.startswith("missing_dependency") and not mapped


def test_the_failure_names_what_is_still_missing(load, site, tmp_path):
    cublas = library(site / "nvidia/cu97/lib", "libcublas.so.97")
    failure, _ = load(cublas, library(tmp_path / "away", "libgone.so"))
    assert "it needs libgone.so" in failure and "libcublas" not in failure


def test_a_cut_copy_is_refused_unloaded(load, site):
    link = library(site / "nvidia/a/lib", "libnvJitLink.so.97")
    sparse = library(site / "nvidia/b/lib", "libcusparse.so.96", link)
    failure, mapped = load(sparse, before=lambda: os.truncate(link, 5000))
    assert failure.startswith("truncated") and not mapped
    assert f"liba.so: it needs {sparse.name}, but {sparse} needs {link.name}, but {link}" in failure


def test_a_copy_is_checked_with_its_dependencies(load, site):
    helper = library(site / "nvidia/a/lib", "libhelper.so")
    cublas = library(helper.parent, "libcublas.so.97", helper, flags=["-Wl,-rpath,$ORIGIN"])
    failure, mapped = load(cublas, before=lambda: os.truncate(helper, 5000))
    assert failure.startswith("truncated") and str(helper) in failure and not mapped


def test_a_file_under_the_name_of_another_major(load, site, tmp_path):
    other = library(site / "nvidia/a/lib", "libcudart.so.98")
    other.with_name("libcudart.so.97").symlink_to(other)
    failure, mapped = load(library(tmp_path / "away", "libcudart.so.97"))
    assert "has the soname libcudart.so.98" in failure and not mapped


def test_copies_that_need_each_other_fail_cleanly(load, site):
    first = library(site / "nvidia/a/lib", "libcublas.so.97")
    second = library(site / "nvidia/b/lib", "libcublasLt.so.97", first)
    library(first.parent, first.name, second)
    assert load(first)[0].startswith("missing_dependency")


def test_a_copy_that_the_loader_passes_over_is_no_obstacle(load, site, tmp_path):
    cublas = library(site / "nvidia/cu97/lib", "libcublas.so.97")
    foreign = library(tmp_path / "own", cublas.name)
    overwrite(foreign, 18, b"\x08\0")  # For MIPS.
    assert load(cublas, flags=[f"-Wl,-rpath,{foreign.parent}"]) == ("", paths(cublas))


def test_the_library_is_checked_again_beside_its_copies(load, site, tmp_path):
    """glibc up to 2.40 ends the process if the provider of a symbol has lost its versions."""
    source, name = "int f(void) { return 0; }", "libcublas.so.97"
    versioned = library(tmp_path / "away", name, source=source, flags=["-Wl,--default-symver"])
    library(site / "nvidia/cu97/lib", name, source=source, flags=["-nostdlib"])
    failure, _ = load(versioned, extra="int f(void); int g(void) { return f(); }")
    assert failure.startswith("symbol_version") == (glibc_version() <= (2, 40))
