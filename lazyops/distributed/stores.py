"""Keys and values that processes share."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from lazyops.registry import default_registry

if TYPE_CHECKING:
    from lazyops._native.engine import Resource

ops = default_registry.ops


def timeout_attribute(seconds: float | None) -> dict[str, int]:
    """The operators' spelling of a time-out, in which 0 means no limit."""
    if seconds is None:
        return {}
    if not seconds > 0:
        raise ValueError(f"timeout must be a positive number of seconds, got {seconds!r}")
    milliseconds = seconds * 1000
    return {"timeout_ms": math.ceil(milliseconds) if milliseconds < 2**63 else 0}


def exactly(value: Any) -> Any:
    """An input that keeps its digits: an operator would round Python floats to float32."""
    if isinstance(value, float | list | tuple) and (array := np.asarray(value)).dtype.kind == "f":
        return array
    return value


class Store:
    """What FileStore and RedisStore have in common.

    A store is opened when first used and pickles as its address, so it can be sent to workers.
    """

    def __init__(self, operator: str, timeout: float, **address: Any) -> None:
        self._operator = operator
        self._attributes = address | timeout_attribute(timeout)

    @cached_property
    def handle(self) -> Resource:
        """The store as operators take it."""
        handle: Resource = default_registry.lookup(self._operator)(**self._attributes)
        return handle

    def set(self, key: str | bytes, value: Any) -> None:
        """Store an array, a number or bytes, replacing any older value."""
        ops.StoreSet(self.handle, exactly(value), blob_name=key)

    def get(self, key: str | bytes, *, timeout: float | None = None) -> Any:
        """Wait for a key and return its value: an array, or bytes."""
        return ops.StoreGet(self.handle, blob_name=key, **timeout_attribute(timeout))

    def add(self, key: str | bytes, amount: int = 1) -> int:
        """Atomically add to a counter that starts at 0, and return the total."""
        return int(ops.StoreAdd(self.handle, blob_name=key, add_value=amount)[0])

    def wait(
        self, keys: str | bytes | Iterable[str | bytes], *, timeout: float | None = None
    ) -> None:
        """Return once every key has a value."""
        names = [keys] if isinstance(keys, str | bytes) else list(keys)
        ops.StoreWait(self.handle, blob_names=names, **timeout_attribute(timeout))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "handle"}

    def __repr__(self) -> str:
        shown = (f"{name}={value!r}" for name, value in self._attributes.items() if name in _SHOWN)
        return f"{type(self).__name__}({', '.join(shown)})"


_SHOWN = ("path", "host", "port", "prefix")


class FileStore(Store):
    """A store in a folder that all processes can reach. The folder is created if need be."""

    def __init__(
        self, path: str | os.PathLike[str], *, prefix: str = "", timeout: float = 30.0
    ) -> None:
        if not os.fspath(path):
            raise ValueError("path must not be empty")
        folder = os.fsencode(os.path.join(os.getcwd(), path))
        super().__init__("FileStoreHandlerCreate", timeout, path=folder, prefix=prefix)


class RedisStore(Store):
    """A store on a Redis server."""

    def __init__(
        self,
        host: str = "127.0.0.1",
        port: int = 6379,
        *,
        prefix: str = "",
        password: str = "",
        timeout: float = 30.0,
    ) -> None:
        super().__init__(
            "RedisStoreHandlerCreate",
            timeout,
            host=host,
            port=port,
            prefix=prefix,
            password=password,
        )
