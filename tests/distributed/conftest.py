import uuid

import pytest

from lazyops.distributed import FileStore, RedisStore
from support.ranks import gloo, redis_port  # noqa: F401


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
    monkeypatch.delenv("GLOO_SOCKET_IFNAME", raising=False)


@pytest.fixture
def store(tmp_path):
    return FileStore(tmp_path / "store")


@pytest.fixture(params=["file", "redis"])
def open_store(request, tmp_path):
    """Opens the same empty store again and again, of each kind in turn."""
    if request.param == "file":
        return lambda **options: FileStore(tmp_path / "store", **options)
    port, run = request.getfixturevalue("redis_port"), uuid.uuid4().hex
    return lambda prefix="", **options: RedisStore(port=port, prefix=run + prefix, **options)
