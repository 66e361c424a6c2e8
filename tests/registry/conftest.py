import os
import sys
import threading
from types import SimpleNamespace

import pytest

import lazyops


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    """Modules in the test's folder can be imported, and its trials leave no record elsewhere."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("STARTS", str(tmp_path / "starts"))
    yield
    # A later trial would replay those that this process has loaded, odd constructors and all.
    for path in tmp_path.glob("*.so"):
        path.unlink()


@pytest.fixture
def starts(tmp_path):
    """How often libraries built with COUNT_START have started."""
    (tmp_path / "starts").touch()
    return lambda: (tmp_path / "starts").stat().st_size


@pytest.fixture
def registry():
    return lazyops.Registry()


@pytest.fixture
def errors(registry):
    """What the registry's handler has been given."""
    received = []
    registry.set_error_handler(received.append)
    return received


@pytest.fixture
def shared(registry, monkeypatch):
    """What a test shares with its modules, which import it as `shared`."""
    events = {name: threading.Event() for name in ("entered", "go")}
    module = SimpleNamespace(registry=registry, runs=[], parent=os.getpid(), **events)
    monkeypatch.setitem(sys.modules, "shared", module)
    return module
