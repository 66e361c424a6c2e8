"""Training one model on several ranks, each with its own part of a batch."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lazyops.graph import BlobReference, GradientSlice

if TYPE_CHECKING:
    from lazyops.distributed.world import World
    from lazyops.runtime import Workspace
    from lazyops.train import Model


def parallelize(model: Model, world: str = "world", *, average: bool = True) -> None:
    """Make `model` one replica of many. Call this between `add_gradients` and `add_updates`.

    Its init net then ends by taking the parameters of rank 0, and its net replaces each gradient
    by the mean over all ranks, which suits a loss that is a mean, or else by the sum. `world` names
    the blob that will hold `World.handle`.
    """
    model._require_gradients()
    handle = BlobReference(world)
    parameters = _replicated(model, with_statistics=True)
    model.init_net.add_op("Broadcast", [handle, *parameters], parameters, each=True)

    gradients = model.gradients.values()
    dense = [gradient for gradient in gradients if not isinstance(gradient, GradientSlice)]
    if dense:
        model.net.add_op("Allreduce", [handle, *dense], dense, each=True, average=average)
    for blob, gradient in model.gradients.items():
        if isinstance(gradient, GradientSlice):
            model.gradients[blob] = GradientSlice(
                model.net.add_op("AllConcat", [handle, gradient.indices], blob + "_all_indices"),
                model.net.add_op(
                    "AllConcat", [handle, gradient.values], blob + "_all_values", average=average
                ),
            )


def check_replicas(model: Model, workspace: Workspace, world: World) -> None:
    """Raise ReplicaError on all ranks unless they have the same parameters, bit for bit.

    Statistics, such as those of batch normalisation, follow each rank's data and are left out.
    """
    blobs = _replicated(model, with_statistics=False)
    world.check_equal({blob: workspace[blob] for blob in blobs})


def _replicated(model: Model, *, with_statistics: bool) -> list[BlobReference]:
    declared = [
        blob
        for parameter in model.parameters.values()
        if with_statistics or parameter.role != "statistic"
        for blob in (parameter.blob, parameter.master)
        if blob is not None
    ]
    # A Caffe2 program may have trained blobs that it never declared.
    return list(dict.fromkeys([*declared, *model.gradients]))
