"""Stores, collectives and data-parallel training. Gloo is loaded when a world is first made."""

from lazyops.distributed.data_parallel import check_replicas, parallelize
from lazyops.distributed.stores import FileStore, RedisStore, Store
from lazyops.distributed.world import ReplicaError, World

__all__ = [
    "FileStore",
    "RedisStore",
    "ReplicaError",
    "Store",
    "World",
    "check_replicas",
    "parallelize",
]
