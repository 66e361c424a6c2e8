"""Checks that an operator gives the same results under several device options."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from lazyops.caffe2.proto.caffe2_pb2 import DeviceOption, OperatorDef
from lazyops.testing.call import OpCall
from lazyops.testing.reference import assert_matches


def call_on(device_option: DeviceOption | None, op: OperatorDef, inputs: Sequence[Any]) -> OpCall:
    """Inputs beyond the operator's own are for a test's reference function."""
    placed = OperatorDef()
    placed.CopyFrom(op)
    placed.device_option.CopyFrom(device_option or DeviceOption())
    return OpCall(placed, *list(inputs)[: len(op.input)])


class DeviceChecker:
    def __init__(self, threshold: float, device_options: Sequence[DeviceOption]) -> None:
        self._threshold, self._device_options = threshold, device_options

    def CheckSimple(
        self,
        op: OperatorDef,
        inputs: Sequence[Any],
        outputs_to_check: Sequence[int],
        input_device_options: Mapping[str, DeviceOption] | None = None,
    ) -> bool:
        results = [call_on(option, op, inputs).run() for option in self._device_options]
        tolerance = self._threshold
        try:
            for result in results[1:]:
                for index in outputs_to_check:
                    message = f"{op.output[index]} differs between devices"
                    assert_matches(result[index], results[0][index], tolerance, tolerance, message)
        except AssertionError as difference:
            print(difference)
            return False
        return True
