"""Caffe2's spelling of `lazyops.train.export`, for a net that already only predicts."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from lazyops.caffe2.python import _editing
from lazyops.caffe2.python import workspace as workspaces
from lazyops.caffe2.python._import_c_extension import as_net_def
from lazyops.graph import BlobReference, dataflow
from lazyops.train.exporting import store_blobs

__all__ = ["Export"]


def Export(workspace: Any, net: Any, params: Iterable[str]) -> tuple[Any, Any]:
    """`workspace` is the module of that name, or a workspace.

    A net that declares no outputs gets those that no operator reads.
    """
    predict = _editing.clone(as_net_def(net))
    weights = [BlobReference(name) for name in params]
    fed = [BlobReference(name) for name in dataflow.free_inputs(predict) if name not in weights]
    predict.external_input[:] = fed + weights
    predict.external_output[:] = dataflow.results_of(predict)
    source = workspaces.unwrap(None if workspace is workspaces else workspace)
    init = store_blobs(f"{predict.name}_init", source, weights)
    # Programs create the predict net before they feed it, so its inputs must exist by then.
    for blob in fed:
        init.const([[0.0]], blob)
    return init.Proto(), predict
