"""`lazyops check NAME` finds the file at fault, whatever the package makes of the failure."""

import json
import os
import resource
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from support.cli import complaint, lazyops_command, succeed
from support.elf import overwrite
from support.libraries import constructor
from support.packages import CALLS_KERNEL, IMPORTS, KERNEL, OPENS, SUFFIX, swallowed

HEADERS = "#include <dlfcn.h>\n#include <stdio.h>\n#include <stdlib.h>\n#include <unistd.h>\n"
REWORDED = "try:\n    from . import _C\nexcept ImportError:\n    raise OSError('no') from None\n"


def opens_from_c(site, name, mode="RTLD_NOW"):
    site.extension(HEADERS + constructor(f'dlopen("{name}", {mode})'), "-Wl,-rpath,$ORIGIN")


@pytest.mark.parametrize("init", [IMPORTS, swallowed(IMPORTS), REWORDED, OPENS, swallowed(OPENS)])
def test_a_failed_load_is_found_however_it_is_handled(site, init):
    path = site.needing("libleaf.so.3", *["acme/libops.so"] * ("CDLL" in init))
    site.install(init)
    found = site.check()
    assert (found["reason"], found["version"]) == ("missing_dependency", "1.0")
    assert f"acme/{path.name}, of acme 1.0: it needs libleaf.so.3" in found["text"]


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda site: site.needing("libleaf.so.3", "acme/libops.so"), "missing_dependency"),
        (lambda site: site.library("acme/libops.so", CALLS_KERNEL), "undefined_symbol"),
        (lambda site: (site.folder / "acme/libops.so").write_text("<html>" * 20), "not_elf"),
    ],
)
def test_a_dlopen_from_c_that_fails_in_silence(site, spoil, reason):
    opens_from_c(site, "libops.so")
    spoil(site)
    site.install()
    found = site.check()
    assert found["reason"] == reason and "acme/libops.so" in found["text"]


@pytest.mark.parametrize(
    ("body", "reason", "words"),
    [
        ('fputs("no licence", stderr); abort()', "init_crash", "SIGABRT"),
        ("exit(0)", "init_exit", "status 0"),
        ('for (;;) puts("flood")', "init_hang", "timed out after 2 s"),
    ],
)
def test_a_constructor_that_ends_the_process_is_named(site, body, reason, words):
    dependency = site.library("acme/libdies.so", HEADERS + KERNEL + constructor(body))
    site.extension(CALLS_KERNEL, dependency, "-Wl,-rpath,$ORIGIN")
    site.install()
    found = site.check("acme", "--timeout", 2 if reason == "init_hang" else 60)
    assert found["reason"] == reason and len(found["text"]) < 1500
    assert "acme/libdies.so" in found["text"] and words in found["text"]


def test_a_file_that_is_cut_short_is_named_with_a_command(site):
    site.cut_extension()
    site.install()
    found = site.check()
    assert found["reason"] == "truncated" and "SIGBUS" in found["text"]
    assert f"--target {site.folder} --force-reinstall --no-deps acme==1.0" in found["text"]


def test_no_command_is_guessed_for_a_local_build(site):
    site.cut_extension()
    site.install(version="1.0+mine")
    assert "pip" not in site.check()["error"]["hint"]


def as_aarch64(site):
    overwrite(site.extension(suffix=".abi3.so"), 18, (183).to_bytes(2, "little"))


def as_mach_o(site):
    site.extension(suffix=".abi3.so").write_bytes(b"\xcf\xfa\xed\xfe" + bytes(100))


@pytest.mark.parametrize("has_record", [True, False])
@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda site: site.extension(suffix=".cpython-39-x86_64-linux-gnu.so"), "Python 3.9"),
        (lambda site: site.extension(suffix=SUFFIX.replace("gnu", "musl")), "musl"),
        (as_aarch64, "aarch64"),
        (as_mach_o, "macOS"),
    ],
)
def test_a_foreign_build_fails_though_the_import_touches_none_of_it(site, build, words, has_record):
    build(site)
    site.install("")
    if not has_record:
        shutil.rmtree(site.folder / "acme-1.0.dist-info")
    found = site.check()
    assert not found["ok"] and words in found["text"]


@pytest.mark.parametrize(
    ("tag", "words"),
    [
        ("cp399-abi3-linux_x86_64", "Python 3.99 or later"),
        ("cp39-cp39-linux_x86_64", "Python 3.9"),
        ("cp37-abi3-musllinux_1_2_x86_64", "musllinux"),
        ("py3-none-manylinux2014_s390x", "s390x"),
        ("py3-none-linux_own_making", ""),
    ],
)
def test_a_wheel_whose_tags_alone_are_foreign(site, tag, words):
    site.extension(suffix=".abi3.so")
    site.install("", tag=tag)
    found = site.check()
    assert found["ok"] == (not words) and words in found["text"]


def test_a_stale_file_beside_a_missing_module_among_sound_ones(site):
    site.library(f"acme/_sound{SUFFIX}", KERNEL)
    site.extension(suffix=".cpython-39-x86_64-linux-gnu.so")
    site.install()
    assert site.check()["reason"] == "python_mismatch"


@pytest.mark.parametrize("init", [IMPORTS, swallowed(IMPORTS), ""])
def test_an_extension_that_was_deleted_fails_if_it_is_tried(site, init):
    path = site.extension()
    site.install(init)
    path.unlink()
    found = site.check()
    assert found["ok"] == (not init) and "was installed, but is gone" in found["text"]


def test_a_relative_path_after_a_change_of_folder(site):
    site.needing("libleaf.so.3", "acme/libops.so")
    site.install(
        "import ctypes, os; os.chdir(__path__[0])\n" + swallowed("ctypes.CDLL('./libops.so')")
    )
    assert "libleaf.so.3" in site.check()["error"]["message"]


def test_a_part_that_must_be_imported_through_its_whole(site):
    site.extension()
    site.install("import sys; assert 'whole' in sys.modules", "whole-binary")
    site.install("import acme", "whole", "whole", requires=["whole_binary; extra == 'binary'"])
    assert site.check("whole-binary")["ok"]


def test_a_package_in_the_current_folder_is_imported(site):
    site.needing("libleaf.so.3")
    (site.folder / "acme" / "__init__.py").write_text(IMPORTS)
    assert lazyops_command("check", "acme", cwd=site.folder).stdout.startswith("FAILED  acme\n")


def test_a_package_in_a_zip(site, tmp_path):
    site.extension()
    site.install()
    archive = shutil.make_archive(tmp_path / "bundle", "zip", site.folder)
    assert site.check(PYTHONPATH=archive)["reason"] == "in_archive"
    assert site.check(f"{archive}/acme/_C{SUFFIX}")["reason"] == "in_archive"


def test_a_build_for_numpy_1(site):
    source = """#include <Python.h>
    const char *wanted = "numpy.core._multiarray_umath";
    PyMODINIT_FUNC PyInit__C(void) {
      return PyErr_Format(PyExc_ImportError, "numpy.core.multiarray failed to import");
    }"""
    site.library(f"acme/_C{SUFFIX}", source)
    site.install(swallowed(IMPORTS))
    found = site.check()
    assert found["reason"] == "numpy_mismatch" and "numpy<2" in found["text"]


def test_under_ulimit(site):
    site.extension("char room[1u << 30], more[1u << 29];")
    site.install()
    limit = lambda: resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))  # noqa: E731
    result = lazyops_command("check", "acme", env=site.environment(), preexec_fn=limit)
    assert "address_limit" in result.stdout
    assert "1,536 MiB more, but `ulimit -v` allows the whole process 1,024 MiB" in result.stdout


def retries(site):
    leaf = site.library("acme/lib/libleaf.so.3", KERNEL)
    site.library("acme/libops.so", CALLS_KERNEL, leaf)
    return swallowed(OPENS) + OPENS.replace("libops.so", "lib/libleaf.so.3") + OPENS


def has_untried_builds(site):
    site.needing("libdriver.so.1", "acme/libgpu.so")
    site.extension(suffix=".cpython-39-x86_64-linux-gnu.so")
    site.extension()
    return IMPORTS


def probes(site):
    opens_from_c(site, "libdriver.so.1")
    return IMPORTS + swallowed(OPENS) + swallowed("import ctypes; ctypes.CDLL('libabsent.so.1')")


def asks_whether_it_is_loaded(site):
    site.library("acme/libops.so", KERNEL)
    opens_from_c(site, "libops.so", "RTLD_NOW | RTLD_NOLOAD")
    return IMPORTS


def opens_one_file_by_two_names(site):
    (site.library("acme/libreal.so", KERNEL).parent / "libops.so").symlink_to("libreal.so")
    return OPENS.replace("libops", "libreal") + OPENS


def leaves_a_lazy_module(site):
    return """import importlib.util as util, sys
spec = util.spec_from_file_location("acme.later", __path__[0] + "/absent.py")
spec.loader = util.LazyLoader(spec.loader)
sys.modules[spec.name] = util.module_from_spec(spec)
spec.loader.exec_module(sys.modules[spec.name])
"""


def ships_a_helper_for_windows(site):
    site.library("acme/helper.dll", KERNEL).write_bytes(b"MZ" + bytes(100))
    return ""


@pytest.mark.parametrize(
    "build",
    [
        retries,
        has_untried_builds,
        probes,
        asks_whether_it_is_loaded,
        opens_one_file_by_two_names,
        leaves_a_lazy_module,
        ships_a_helper_for_windows,
    ],
)
def test_a_healthy_package_that_looks_broken(site, build):
    site.install(build(site))
    found = site.check()
    assert (found["ok"], found["warnings"]) == (True, [])


def test_hazards_are_warnings(site):
    system = subprocess.check_output(["gcc", "-print-file-name=libgomp.so.1"], text=True).strip()
    source = "void work(void) {\n#pragma omp parallel num_threads(2)\nusleep(1);\n}"
    site.library("acme/libops.so", HEADERS + source, "-fopenmp")
    shutil.copy(system, site.folder / "acme/libgomp-0123abcd.so.1")
    site.cut_extension()
    site.install(
        OPENS.replace("')\n", "').work()\n") + OPENS.replace("libops.so", "libgomp-0123abcd.so.1")
    )
    found = site.check()
    for words in ("2 OpenMP runtimes", "forked child", "truncated"):
        assert words in found["text"]
    assert found["ok"]


@pytest.mark.parametrize("as_file", [False, True])
def test_a_dependency_that_wants_an_executable_stack(site, as_file):
    """A warning, and from glibc 2.41 on a failure."""
    stack = site.library("acme/libstack.so", KERNEL, "-Wl,-z,execstack")
    path = site.extension(CALLS_KERNEL, stack, "-Wl,-rpath,$ORIGIN")
    site.install()
    assert "libstack.so asks for an executable stack" in site.check(*[path] * as_file)["text"]


def test_a_file_that_is_tagged_for_another_python(site):
    path = site.extension(suffix=".cpython-39-x86_64-linux-gnu.so")
    assert site.check(path)["reason"] == "python_mismatch"


def test_a_child_that_hangs_is_ended_with_all_its_children(site, tmp_path):
    daemon = f"os.setsid(); open({str(tmp_path / 'pid')!r}, 'w').write(str(os.getpid()))"
    site.install(f"import os, time\nif not os.fork(): {daemon}\ntime.sleep(600)\n")
    assert site.check("acme", "--timeout", 2)["reason"] == "init_hang"
    status = Path("/proc", (tmp_path / "pid").read_text(), "cmdline")
    deadline = time.monotonic() + 20
    while status.exists() and status.read_bytes():  # That of a zombie is empty.
        assert time.monotonic() < deadline


def test_names_of_distributions_and_modules_and_mistyped_ones(site):
    site.extension()
    site.install(name="Acme-Kernels")
    (site.folder / "acme" / "layers.py").touch()
    names = ["acme_kernels", "acme", "acme._C", "json", "acmee", "acme-kernel", "acme.layer"]
    result = lazyops_command("check", *names, "--json", env=site.environment())
    records = json.loads(result.stdout)
    assert [each["library"] for each in records] == names
    hints = [each["error"] and each["error"]["hint"] for each in records]
    assert hints[:5] == [None] * 4 + ["did you mean acme?"]
    assert "Acme-Kernels" in hints[5] and "acme.layers" in hints[6]


def test_all_ends_with_a_table_and_examines_another_python(site, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "other"], check=True)
    site.library("vendor/lib/libdnn.so.9", KERNEL)
    site.install(None, "vendor-dnn", "vendor")
    site.install("", "pure", "pure")
    site.cut_extension()
    site.install()
    before = sorted((tmp_path / "other").rglob("*"))
    options = {"env": site.environment(), "cwd": tmp_path}
    result = lazyops_command("check", "--all", "--python", tmp_path / "other", **options)
    rows = [line.replace(" ", "") for line in result.stdout.splitlines() if line.startswith("|")]
    assert rows[2:] == ["|acme|1.0|FAILED:truncated|", "|vendor-dnn|1.0|ok|"]
    assert result.returncode == 1 and sorted((tmp_path / "other").rglob("*")) == before


def test_real_wheels_pass():
    assert succeed("check", "numpy", "protobuf", "yaml").endswith("3 passed, 0 failed\n")


def test_a_python_that_is_none(capsys):
    assert "not a working Python" in complaint(capsys, "check", "os", "--python", "/bin/false")
    assert "No such file" in complaint(capsys, "check", "os", "--python", os.devnull + "x")


def test_the_help_says_that_code_is_run():
    assert "runs its code" in " ".join(succeed("check", "--help").split())
