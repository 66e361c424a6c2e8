"""Name and device scopes. Each thread has its own."""

from __future__ import annotations

from contextlib import AbstractContextManager

from lazyops.caffe2.proto.caffe2_pb2 import DeviceOption
from lazyops.graph import current_device, current_name_scope, device_scope, name_scope

_NAMESCOPE_SEPARATOR = "/"

NameScope = name_scope
CurrentNameScope = current_name_scope
CurrentDeviceScope = current_device


def DeviceScope(
    scope: DeviceOption | None, node_name: str | None = None
) -> AbstractContextManager[None]:
    if not (isinstance(scope, DeviceOption) or (not scope and node_name)):
        raise TypeError(f"DeviceScope needs a DeviceOption or a node_name, got {scope!r}")
    option = DeviceOption()
    if scope:
        option.CopyFrom(scope)
    if node_name:
        option.node_name = node_name
    return device_scope(option)


def EmptyNameScope() -> AbstractContextManager[None]:
    return name_scope("", reset=True)


def EmptyDeviceScope() -> AbstractContextManager[None]:
    return device_scope(None)
