"""Caffe2's comparison of shards. For training, see `lazyops.distributed.parallelize`."""

from typing import Any

import numpy as np

from lazyops.caffe2.python import workspace
from lazyops.distributed import World


def _RunComparison(model: Any, blob_name: str, device: object = None) -> bool:
    """Return True if the blob has one sum of squares on all shards; else raise AssertionError."""
    rendezvous = getattr(model, "_rendezvous", None)
    if rendezvous is None or rendezvous["num_shards"] == 1:
        return True
    blobs = workspace.current()
    checksum = np.square(blobs[str(blob_name)], dtype=np.float64).sum()
    store = blobs[str(rendezvous["kv_handler"])]
    with World(
        store,
        rendezvous["shard_id"],
        rendezvous["num_shards"],
        name="comparison",
        interface=rendezvous.get("interface"),
    ) as world:
        world.check_equal({blob_name: checksum})
    return True
