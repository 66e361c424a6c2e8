"""The examples in the README and the docs run as typed in a clone, and their links lead somewhere.

A page's `sh` blocks run first, if they hold only `lazyops` commands. Its `python` blocks then run
as one program, and each `python script` block as another. A block marked `no-run` is left out.
"""

import os
import re
import shutil
import subprocess
import sys
import sysconfig

import pytest

from support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, kind):
    return re.findall(rf"^```{kind}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def commands(page):
    return [block for block in blocks(page, "sh") if re.fullmatch(r"(lazyops .*\n)+", block)]


def programs(page):
    return list(filter(None, ["\n".join(blocks(page, "python")), *blocks(page, "python script")]))


def run(folder, *command):
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    environment = {**os.environ, "PATH": path}
    result = subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, timeout=240
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture
def clone(tmp_path):
    """The files that a commit of this checkout would hold, and no others."""
    listed = run(ROOT, "git", "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    for name in listed.split("\0"):
        if (ROOT / name).is_file():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, tmp_path / name)
    run(tmp_path, "git", "init")
    run(tmp_path, "git", "add", "--all")
    return tmp_path


@pytest.mark.parametrize(
    "page", [page for page in PAGES if programs(page) or commands(page)], ids=lambda page: page.name
)
def test_examples_run(page, clone):
    linked = "writing-operators.md#start)" in page.read_text()
    make_acme = commands(ROOT / "docs" / "writing-operators.md")[:1] if linked else []
    for block in make_acme + commands(page):
        run(clone, "bash", "-e", "-c", block)
    # Twice, since a reader's second try meets the files of the first.
    for program in 2 * programs(page):
        (clone / "example.py").write_text(program)
        printed = run(clone, sys.executable, "example.py")
        assert page.name != "README.md" or blocks(page, "text") == [printed]
        (clone / "example.py").unlink()
    assert run(clone, "git", "ls-files", "--modified", "--others", "--exclude-standard") == ""


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
