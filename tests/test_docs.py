"""The examples in the README and the docs run, and their links lead somewhere."""

import re
import shutil
import subprocess
import sys

import pytest

from support import DIGITS, ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.fixture(scope="module")
def acme(tmp_path_factory):
    folder = tmp_path_factory.mktemp("acme")
    for command in (["new", "acme"], ["build", "acme/acme.c", "-o", "libacme.so"]):
        subprocess.run([sys.executable, "-m", "lazyops", *command], cwd=folder, check=True)
    return folder / "libacme.so"


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, acme, tmp_path):
    shutil.copy(acme, tmp_path)
    shutil.copytree(DIGITS, tmp_path / "digits")
    (tmp_path / "example.py").write_text("\n".join(examples(page)))
    command = [sys.executable, "example.py"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=240)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
