"""Caffe2's spelling of `lazyops.train.export`, for a net that already only predicts."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from lazyops.caffe2.python import workspace as workspaces
from lazyops.formats.messages import NetDef
from lazyops.graph import BlobReference, Net
from lazyops.train.exporting import store_blobs

__all__ = ["Export"]


def Export(workspace: Any, net: Any, params: Iterable[str]) -> tuple[Any, Any]:
    """`workspace` is the module of that name, or a workspace."""
    predict = NetDef()
    predict.CopyFrom(net.Proto() if isinstance(net, Net) else net)
    source = workspaces.unwrap(None if workspace is workspaces else workspace)
    init = store_blobs(f"{predict.name}_init", source, map(BlobReference, params))
    return init.Proto(), predict
