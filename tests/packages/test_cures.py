"""A cure comes from what is installed, and a command only from what is known."""

import json
import shutil

import pytest

from lazyops.machine.environment import Environment
from support import compile_library
from support.packages import CALLS_KERNEL, KERNEL, OPENS


def vendor(site, name, source=KERNEL, version="1.0"):
    path = site.library(f"vendor/lib/{name}", source)
    site.install(None, "vendor-lib", "vendor", version)
    return path


@pytest.mark.parametrize("as_file", [False, True])
def test_a_missing_library_that_another_wheel_has(site, as_file):
    dependency = vendor(site, "libdnn.so.9")
    path = site.extension(CALLS_KERNEL, dependency)
    site.install()
    found = site.check(*[path] * as_file)
    assert f"vendor-lib 1.0 has it in {dependency.parent}" in found["text"]
    variable, _, value = found["error"]["hint"].split()[-1].partition("=")
    assert site.check(**{variable: value})["ok"]


def test_a_missing_library_in_the_conda_prefix(site, tmp_path):
    (tmp_path / "conda" / "lib").mkdir(parents=True)
    compile_library(tmp_path / "conda" / "lib" / "libdnn.so.9", KERNEL)
    site.needing("libdnn.so.9")
    site.install()
    assert f"has it in {tmp_path}/conda/lib" in site.check(CONDA_PREFIX=f"{tmp_path}/conda")["text"]


@pytest.mark.parametrize(
    ("wanted", "there", "words"),
    [
        ("libdnn.so.8", "libdnn.so.9", "has another version"),
        ("libnppig.so.91", "libnppig.so.92", "built for CUDA 91, but CUDA 92 is installed"),
    ],
)
def test_another_major(site, wanted, there, words):
    vendor(site, there)
    site.needing(wanted)
    site.install()
    text = site.check()["text"]
    assert wanted in text and there in text and words in text


@pytest.mark.parametrize("cause", ["LD_LIBRARY_PATH", "LD_PRELOAD", "loaded earlier"])
@pytest.mark.parametrize("is_versioned", [False, True])
def test_a_copy_that_shadows_the_right_one(site, tmp_path, cause, is_versioned):
    def versions(name):
        (tmp_path / name).write_text(f"{name} {{ global: *; }};")
        return [f"-Wl,--version-script={tmp_path / name}"] * is_versioned

    right = site.library("vendor/lib/libjit.so.12", KERNEL, *versions("JIT_2"))
    wrong = site.library("../toolkit/libjit.so.12", "int older;", *versions("JIT_1")).resolve()
    site.install(None, "vendor-lib", "vendor")
    site.extension(CALLS_KERNEL, right, "-Wl,-rpath,$ORIGIN/../vendor/lib")
    first = f"import ctypes; ctypes.CDLL({str(wrong)!r})\n" * (cause == "loaded earlier")
    site.install(first + "from . import _C")
    value = {"LD_LIBRARY_PATH": wrong.parent, "LD_PRELOAD": wrong}.get(cause)
    text = site.check(**{cause: str(value)} if value else {})["text"]
    assert f"{right} of vendor-lib 1.0 has what it needs, but {wrong} shadows" in text
    assert cause in text


@pytest.mark.parametrize(
    ("options", "built_for", "command"),
    [
        ({"requires": ["base==2.7.0"]}, "base 2.7.0", "base==2.7.0"),
        ({"requires": ["base"], "version": "1.0+cu12base2.7"}, "base 2.7", "'base==2.7.*'"),
        ({"requires": ["base"]}, "another version of base", "goes with base 2.9.0"),
    ],
)
def test_a_build_for_another_version_of_what_it_links_to(site, options, built_for, command):
    core = site.library("base/libcore.so", "int _ZN4core3newEv(void) { return 1; }")
    site.install("import ctypes; ctypes.CDLL(__path__[0] + '/libcore.so')", "base", "base", "2.9.0")
    source = "int _ZN4core3oldEv(void); int use(void) { return _ZN4core3oldEv(); }"
    site.library("acme/libops.so", source, "-Wl,--no-as-needed", core)
    site.install("import base\n" + OPENS, **options)
    found = site.check()
    assert f"built for {built_for}, but base 2.9.0 is installed" in found["text"]
    assert found["error"]["hint"].endswith(command)


def test_a_symbol_of_its_own_is_not_blamed_on_what_it_links_to(site):
    core = vendor(site, "libcore.so", "int _ZN4core3newEv(void) { return 1; }")
    site.extension(CALLS_KERNEL, "-Wl,--no-as-needed", core, f"-Wl,-rpath,{core.parent}")
    site.install()
    assert "vendor-lib" not in site.check()["text"]


@pytest.mark.parametrize("requires", [["Absent-Thing>=2; python_version > '3'"], []])
def test_a_missing_module_gets_a_command_only_from_a_requirement(site, requires):
    site.install("import absent_thing", requires=[*requires, "other; extra == 'more'"])
    found = site.check()
    assert found["reason"] == "missing_dependency"
    assert found["error"]["hint"].endswith("'Absent-Thing>=2'" if requires else "has absent_thing")


def test_a_copy_on_the_python_path_that_shadows_the_installed_package(site, tmp_path):
    site.extension()
    site.install()
    shutil.copytree(site.folder / "acme", tmp_path / "checkout" / "acme")
    found = site.check(PYTHONPATH=f"{tmp_path}/checkout:{site.folder}")
    assert "checkout/acme/__init__.py shadows acme 1.0" in found["text"]
    assert "because of PYTHONPATH" in found["text"]


@pytest.mark.parametrize(
    ("installer", "command"),
    [
        ("pip", "/env/bin/python -m pip install --force-reinstall --no-deps acme==1.0"),
        ("uv", "uv pip install --python /env/bin/python --force-reinstall --no-deps acme==1.0"),
        ("conda", "conda install --prefix {} --force-reinstall py-acme"),
        ("debian", None),
    ],
)
def test_the_command_is_for_the_tool_that_installed_it(site, tmp_path, installer, command):
    path = site.extension()
    site.install()
    (site.folder / "acme-1.0.dist-info" / "INSTALLER").write_text(installer)
    (tmp_path / "conda-meta").mkdir()
    record = {"name": "py-acme", "files": [str(path.relative_to(tmp_path))]}
    (tmp_path / "conda-meta" / "py-acme-1.0-0.json").write_text(json.dumps(record))
    folders = [str(site.folder)]
    environment = Environment("/env/bin/python", "3.11.0", folders, str(tmp_path), folders, [])
    found = environment.reinstall_command(environment.distributions["acme"])
    assert found == (command and command.format(tmp_path))
