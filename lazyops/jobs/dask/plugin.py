"""The Dask worker plugin, which gives every worker the client's registrations."""

from __future__ import annotations

import os
from typing import Any

from distributed import WorkerPlugin

from lazyops.jobs.dask.transfer import Fetcher, serve, topic_of
from lazyops.registry import Registry, default_registry


class RegistryPlugin(WorkerPlugin):
    def __init__(self, client: Any, registry: Registry, cache: str | None) -> None:
        self.owner, self.name = client.id, topic_of(client.id)
        self.snapshot = registry.snapshot(describe=True)
        self.handler = registry.handler
        self.digests = serve(client, self.snapshot.paths)
        self.cache = cache

    def setup(self, worker: Any) -> None:
        default = os.path.join(worker.local_directory, "lazyops-libraries")
        cache = os.path.abspath(os.path.expanduser(self.cache or default))
        self.snapshot.restore(fetch=Fetcher(worker, self.owner, self.digests, cache))
        default_registry.set_error_handler(self.handler)


def install_worker_plugin(
    client: Any,
    *,
    registry: Registry | None = None,
    cache: str | os.PathLike[str] | None = None,
) -> None:
    """Give every worker, also any that joins later, the registrations and the error handler.

    Nothing is loaded. A worker that needs a file which it lacks gets it from this client, and keeps
    it in `cache`, by default a folder that goes with the worker. Call it again after a change.
    """
    if client.asynchronous:
        raise TypeError("lazyops needs a blocking Client, not one with asynchronous=True")
    folder = None if cache is None else os.fspath(cache)
    plugin = RegistryPlugin(client, registry or default_registry, folder)
    client.register_plugin(plugin, name=plugin.name)
