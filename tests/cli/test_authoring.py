"""`lazyops new` and `lazyops build`."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest

import lazyops
from lazyops.cli import main
from support import run_pytest, run_python
from support.cli import complaint, succeed_with_json


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_new_package_installs_and_passes_its_own_tests(tmp_path):
    assert main(["new", "acme"]) == 0
    project = tomllib.loads(Path("acme/pyproject.toml").read_text())
    assert "lazyops" not in str(project["build-system"]["requires"])
    assert project["project"]["dependencies"] == []

    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-index", "--no-build-isolation"]
    subprocess.run([*pip, "--target", "site", "./acme"], check=True)
    environment = {**os.environ, "PYTHONPATH": str(tmp_path / "site")}
    environment["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    assert run_pytest(cwd="acme", env=environment) == 10
    [listed] = succeed_with_json("ops", "acme::Scale", env=environment)
    assert listed["library"] == str(tmp_path / "site" / "acme" / "libacme.so")

    best = "import acme; print(acme.library.load().loaded_path)"
    features = set(Path("/proc/cpuinfo").read_text().split())
    level = "-v4" if "avx512vl" in features else "-v3" if "avx2" in features else ""
    assert run_python(best, env=environment).strip().endswith(f"libacme{level}.so")
    if level:
        for name in ("libacme-v4.so", "libacme-v3.so"):
            build = tmp_path / "site" / "acme" / name
            build.write_bytes(build.read_bytes().replace(b" avx2 ", b" fma4 "))
        assert run_python(best, env=environment).strip().endswith("libacme.so")


@pytest.mark.parametrize("name", ["9lives", "a b", "class", "json", "lazyops", 'x");', "é"])
def test_new_refuses_names_that_would_not_work(name, capsys):
    assert repr(name) in complaint(capsys, "new", name)
    assert os.listdir() == []


def test_new_overwrites_nothing(capsys):
    Path("acme").mkdir()
    Path("acme/acme.c").write_text("mine")
    assert "exists" in complaint(capsys, "new", "acme")
    assert Path("acme/acme.c").read_text() == "mine"


@pytest.mark.parametrize("suffix", [".c", ".cc"])
def test_build_compiles_awkward_names_without_warnings(suffix):
    main(["new", "my-ops"])
    source = Path("my-ops/my_ops.c").rename(f"@a b;$(c){suffix}")
    assert main(["build", str(source), "-o", "lib x.so", "-Wextra", "-Werror"]) == 0
    registry = lazyops.Registry()
    registry.register("lib x.so")
    assert registry.lookup("my_ops::Scale")(np.float32([1, 2]), factor=3.0).tolist() == [3, 6]


@pytest.mark.parametrize(
    ("source", "mention"),
    [
        ("not C", "failed"),
        ("int plain;", "no operator"),
        ('#include <lazyops.h>\nLZ_OPERATOR(a, "A(x; long n)", "", .run = 0);', "long n"),
        ("int gone(void); int f(void) { return gone(); }", "failed"),
    ],
)
def test_a_failed_build_keeps_the_old_library(source, mention, capsys):
    Path("a.c").write_text(source)
    Path("liba.so").write_text("earlier")
    assert mention in complaint(capsys, "build", "a.c")
    assert Path("liba.so").read_text() == "earlier"
    assert sorted(os.listdir()) == ["a.c", "liba.so"]


def test_build_refuses_bad_arguments(capsys, monkeypatch):
    assert "no such file" in complaint(capsys, "build", "a.c")
    Path("a.c").touch()
    assert "overwrite" in complaint(capsys, "build", "a.c", "-o", "a.c")
    monkeypatch.setenv("CC", "no-such-compiler")
    assert "no-such-compiler" in complaint(capsys, "build", "a.c")
