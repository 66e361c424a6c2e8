import os
import shutil
from pathlib import Path

import pytest

from support.gpu import Builder


@pytest.fixture(scope="session")
def builder(tmp_path_factory):
    folder = tmp_path_factory.getbasetemp()
    return Builder((folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder) / "cuda")


@pytest.fixture
def editable(builder, tmp_path):
    """Like `builder.library`, but the file is the test's own."""
    return lambda *sources, **flags: Path(shutil.copy(builder.library(*sources, **flags), tmp_path))


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    for name in ("LAZYOPS_GPU", "LAZYOPS_DRIVER", "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"):
        monkeypatch.delenv(name, raising=False)
