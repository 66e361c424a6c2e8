import os
import signal

import pytest
from hypothesis import HealthCheck, settings

import lazyops
from support import ROOT, compile_library
from support.kernels import build_kernels

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

# Seeded, and without deadlines: a test's verdict must not depend on how busy the machine is.
settings.register_profile(
    "lazyops",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=30,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("lazyops")


@pytest.fixture(scope="session")
def probe_library(tmp_path_factory):
    source = (ROOT / "tests" / "support" / "probe.c").read_text()
    folder = tmp_path_factory.mktemp("probe")
    return compile_library(folder / "libprobe.so", source, "-Wall", "-Wextra", "-Werror")


@pytest.fixture(scope="session")
def probe_registry(probe_library):
    registry = lazyops.Registry()
    registry.register(probe_library)
    return registry


@pytest.fixture
def interruptible():
    """Makes SIGINT raise KeyboardInterrupt. A background job starts with it ignored."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.fixture(scope="session")
def kernels(tmp_path_factory):
    """A registry with the library of support/kernels.py."""
    registry = lazyops.Registry()
    registry.register(build_kernels(tmp_path_factory.mktemp("kernels")))
    return registry
