"""GetAllBlobNames, which is in Python because no native operator can see a whole workspace."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from lazyops import op
from lazyops.errors import OpError
from lazyops.formats.arguments import attributes_of
from lazyops.runtime import Workspace


def _create_step(workspace: Workspace, op_def: Any) -> Callable[[], None]:
    if op_def.input or len(op_def.output) != 1:
        raise OpError("GetAllBlobNames: it takes no input and makes one output")
    attributes, output = attributes_of(op_def), op_def.output[0]
    with_inherited = bool(attributes.get("include_shared", True))
    excluded = set(attributes.get("exclude") or ())

    def step() -> None:
        names = {name.encode() for name in (*workspace.blobs.names(False, with_inherited), output)}
        workspace[output] = np.array(sorted(names - excluded), object)

    return step


def get_all_blob_names(**attributes: Any) -> None:
    """The sorted names of the blobs that have values, its own output among them."""
    raise OpError("GetAllBlobNames: it runs only in a net; elsewhere, use list(workspace)")


vars(get_all_blob_names)["create_step"] = _create_step
op("GetAllBlobNames(; bool include_shared=true, strings exclude?) -> names")(get_all_blob_names)
