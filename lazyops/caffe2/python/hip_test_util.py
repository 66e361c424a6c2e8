"""Lets a test tell whether it was given an AMD GPU."""

from __future__ import annotations

from collections.abc import Iterable

from lazyops.caffe2.proto.caffe2_pb2 import HIP, DeviceOption


def run_in_hip(gc: DeviceOption, dc: Iterable[DeviceOption]) -> bool:
    return any(option.device_type == HIP for option in (gc, *dc))
