"""Caffe2's spelling of `lazyops.train.Initializer`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from lazyops import train
from lazyops.caffe2.python.modeling.parameter_info import ParameterInfo
from lazyops.formats.messages import TensorProto
from lazyops.graph import BlobReference, Net, scoped
from lazyops.train.initializers import add_fill

__all__ = ["ExternalInitializer", "Initializer", "PseudoFP16Initializer", "update_initializer"]

Fill = tuple[str, Mapping[str, Any]]


class Initializer:
    _half = False

    def __init__(self, operator_name: str | None = None, **kwargs: Any) -> None:
        self.operator_name = operator_name
        self.operator_kwargs = kwargs

    def update(self, operator_name: str, kwargs: Mapping[str, Any]) -> None:
        if self.operator_name is not None:
            raise ValueError(f"this initializer already uses {self.operator_name}")
        self.operator_name, self.operator_kwargs = operator_name, dict(kwargs)

    def create_param(self, param_name: str, init_net: Net, shape: Sequence[int]) -> ParameterInfo:
        if self.operator_name is None:
            raise ValueError(f"the initializer of '{param_name}' names no fill operator")
        blob = BlobReference(scoped(param_name), init_net)
        fill = train.Initializer(self.operator_name, **self.operator_kwargs)
        master = add_fill(init_net, blob, shape, fill, half=self._half)
        copies = {int(TensorProto.FLOAT): master} if master else None
        return ParameterInfo(None, blob, shape=shape, blob_copy=copies)


class PseudoFP16Initializer(Initializer):
    """Makes a float16 parameter with a float32 master copy."""

    _half = True


class ExternalInitializer:
    """For a parameter whose value comes from elsewhere."""

    def create_param(self, param_name: str, init_net: Net, shape: Sequence[int]) -> ParameterInfo:
        return ParameterInfo(None, BlobReference(scoped(param_name), init_net), shape=shape)


def update_initializer(
    initializer_class: type[Initializer] | None,
    operator_name_and_kwargs: Fill | None,
    default_operator_name_and_kwargs: Fill,
) -> Initializer:
    name, kwargs = operator_name_and_kwargs or default_operator_name_and_kwargs
    return (initializer_class or Initializer)(name, **kwargs)
