"""Caffe2's spelling of `lazyops.train.Parameter`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lazyops.formats.messages import TensorProto
from lazyops.graph import BlobReference
from lazyops.train import Parameter
from lazyops.train.update import Gradient

__all__ = ["ParameterInfo", "ParameterTags"]


class ParameterTags:
    BIAS = "BIAS"
    WEIGHT = "WEIGHT"
    COMPUTED_PARAM = "COMPUTED_PARAM"


class ParameterInfo(Parameter):
    optimizer: Any

    def __init__(
        self,
        param_id: int | None,
        param: BlobReference,
        key: object = None,
        shape: Sequence[int] | None = None,
        length: int | None = None,
        grad: Gradient | None = None,
        blob_copy: dict[int, BlobReference] | None = None,
    ) -> None:
        master = (blob_copy or {}).get(TensorProto.FLOAT)
        super().__init__(param, None if shape is None else tuple(shape), master=master)
        self.param_id = param_id
        self.name = str(param)
        self.key = key
        self.length = length
        self.grad = grad
        self.blob_copy = blob_copy

    @property
    def parameter(self) -> BlobReference:
        return self.blob

    def __str__(self) -> str:
        return self.name
