"""Datasets in memory."""

from __future__ import annotations

from typing import Any

import numpy as np

from lazyops import jobs
from lazyops.caffe2.python import workspace
from lazyops.caffe2.python._net import Net
from lazyops.graph import BlobReference, scoped, unique_net_name

__all__ = ["Const", "Dataset"]


class Dataset(jobs.Dataset):
    def get_blobs(self) -> list[BlobReference]:
        return self.field_blobs


def Const(net: Net, value: Any, dtype: Any = None, name: str | None = None) -> BlobReference:
    """An input of `net`, which is fed to the current workspace now."""
    blob = scoped(unique_net_name(f"{net.name}/{name or 'const'}"), net)
    net.AddExternalInput(blob)
    workspace.FeedBlob(blob, np.array(value, dtype=dtype))
    return blob
