"""Nets as graphs of operators: building them, and differentiating them."""

from lazyops.graph.net import Net
from lazyops.graph.operators import make_operator
from lazyops.graph.references import BlobReference, GradientSlice
from lazyops.graph.scopes import (
    current_device,
    current_name_scope,
    current_net_name_scope,
    device_scope,
    name_scope,
    net_name_scope,
    scoped,
    unique_net_name,
)

__all__ = [
    "BlobReference",
    "GradientSlice",
    "Net",
    "current_device",
    "current_name_scope",
    "current_net_name_scope",
    "device_scope",
    "make_operator",
    "name_scope",
    "net_name_scope",
    "scoped",
    "unique_net_name",
]
