"""Finds the shapes and dtypes of a net's blobs by a dry run.

Operators declare no shape rules, so each one is run, apart from the caller's workspace.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from lazyops._native import engine
from lazyops.errors import OpError
from lazyops.formats.messages import OperatorDef
from lazyops.registry import Registry
from lazyops.runtime.workspace import Workspace


class TensorType(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


def infer_shapes(
    op_defs: Iterable[OperatorDef], values: Mapping[str, Any], registry: Registry
) -> dict[str, TensorType]:
    """The type of every array at the end, given a value of the right type for each input.

    Blobs that cannot be known are left out: the outputs of an operator that lacks an input,
    refuses its inputs, or could have an effect outside the workspace.
    """
    scratch = Workspace(registry=registry)
    scratch.update((name, value) for name, value in values.items() if not _is_resource(value))
    for op_def in op_defs:
        if not (_is_harmless(op_def, scratch) and _runs(op_def, scratch)):
            for name in op_def.output:
                # An update in place, such as a collective's, leaves the shape as it is.
                if name not in op_def.input:
                    scratch.pop(name, None)
    return {
        name: TensorType(value.shape, value.dtype)
        for name, value in scratch.items()
        if isinstance(value, np.ndarray)
    }


def _is_harmless(op_def: OperatorDef, scratch: Workspace) -> bool:
    operator = scratch.registry.lookup(op_def.type, op_def.engine or None)
    if getattr(operator, "create_step", None) or getattr(operator, "may_block", False):
        return False
    return bool(op_def.output) and all(name in scratch for name in op_def.input)


def _runs(op_def: OperatorDef, scratch: Workspace) -> bool:
    anywhere = OperatorDef()
    anywhere.CopyFrom(op_def)
    anywhere.ClearField("device_option")
    try:
        scratch.run_operator(anywhere)
    except OpError:
        return False
    return True


def _is_resource(value: Any) -> bool:
    return isinstance(value, engine.Resource)
