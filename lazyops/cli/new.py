"""Write a pip-installable plugin package with one operator and its tests."""

from __future__ import annotations

import argparse
import keyword
import re
import sys
from pathlib import Path

import lazyops
from lazyops.cli.output import CommandError, print_lines

_TEMPLATES = Path(__file__).with_name("template")
# Where each template goes. NAME stands for the package, here and as @NAME@ in the templates.
_FILES = {
    "operator.c.in": "NAME.c",
    "CMakeLists.txt.in": "CMakeLists.txt",
    "pyproject.toml.in": "pyproject.toml",
    "README.md.in": "README.md",
    "package.py.in": "src/NAME/__init__.py",
    "test.py.in": "tests/test_NAME.py",
    "test_torch.py.in": "tests/test_NAME_torch.py",
    "test_jax.py.in": "tests/test_NAME_jax.py",
}
_TAKEN = {
    "lazyops",
    "lazyops_runtime",
    "numpy",
    "pytest",
    "rich",
    "protobuf",
    "importlib_metadata",
    "jax",
    "torch",
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder", metavar="NAME", help="the new folder; its name is the package and the namespace"
    )


def execute(options: argparse.Namespace) -> int:
    folder = Path(options.folder)
    name = folder.resolve().name.replace("-", "_")
    if not re.fullmatch(r"[A-Za-z](\w*[A-Za-z0-9])?", name, re.ASCII) or keyword.iskeyword(name):
        raise CommandError(f"{name!r} cannot name a package: use a name like acme or acme_ops")
    if name.lower() in _TAKEN or name in sys.stdlib_module_names:
        raise CommandError(f"a package named {name!r} would hide the one that Python needs")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise CommandError(f"{folder} exists already, and is not an empty folder")

    files = {
        place.replace("NAME", name): (_TEMPLATES / template).read_text().replace("@NAME@", name)
        for template, place in _FILES.items()
    }
    # With its own copy of the header, the package builds without lazyops.
    files["include/lazyops.h"] = Path(lazyops.get_include(), "lazyops.h").read_text()
    for place, text in files.items():
        (folder / place).parent.mkdir(parents=True, exist_ok=True)
        (folder / place).write_text(text)
    shown = folder if folder.is_absolute() else f"./{folder}"
    print_lines(
        f"wrote {folder}: {name}.c defines {name}::Scale",
        f"install it with `pip install {shown}`, and test it with `pytest {shown}`",
    )
    return 0
