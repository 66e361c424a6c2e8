"""A folder imports only from those before it, and nothing imports a plugin."""

import ast

import pytest

from support import ROOT

LAYERS = [
    "errors",
    "_native",
    "binary",
    "kinds",
    "registry",
    "formats",
    "graph",
    "runtime",
    "train",
    "jobs",
    "distributed",
    "testing",
    "caffe2",
    "cli",
]
PACKAGE = ROOT / "lazyops"


def imported_modules(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_every_folder_has_a_place():
    folders = {path.parent.name for path in PACKAGE.glob("*/__init__.py")}
    assert folders == set(LAYERS) - {"errors"}


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_downwards(layer):
    forbidden = {*LAYERS[LAYERS.index(layer) + 1 :], "plugins"}
    paths = [*(PACKAGE / layer).rglob("*.py"), *PACKAGE.glob(f"{layer}.py")]
    upward = [
        f"{path.relative_to(ROOT)} imports {module}"
        for path in paths
        for module in imported_modules(path)
        if module.startswith("lazyops.") and module.split(".")[1] in forbidden
    ]
    assert paths and not upward
