"""Caffe2's recorded regression tests, over `lazyops.testing`."""

from __future__ import annotations

import argparse
import contextlib
import functools
import inspect
import os
import sys
import unittest
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import hypothesis
import numpy as np

from lazyops.caffe2.proto.caffe2_pb2 import DeviceOption, OperatorDef
from lazyops.caffe2.python import hypothesis_test_util as hu
from lazyops.caffe2.python import workspace
from lazyops.caffe2.python.serialized_test._coverage import write_coverage_report
from lazyops.testing import regression
from lazyops.testing.call import OpCall
from lazyops.testing.options import DEFAULT_FOLDER, options
from lazyops.testing.recording import Recording, write_recording
from lazyops.testing.reference import as_array

# Stands for the folder of this name beside each test file.
DATA_DIR = DEFAULT_FOLDER
operator_test_type = "operator_test"


class _OutputContext:
    """Caffe2's names for the options of `lazyops.testing`."""

    disable_gen_coverage = False

    should_generate_output = property(
        lambda _: options.record, lambda _, value: setattr(options, "record", bool(value))
    )
    disable_serialized_check = property(
        lambda _: options.skip, lambda _, value: setattr(options, "skip", bool(value))
    )

    @property
    def output_dir(self) -> str | os.PathLike[str]:
        return DATA_DIR if options.folder is None else options.folder

    @output_dir.setter
    def output_dir(self, folder: str | os.PathLike[str]) -> None:
        options.folder = None if folder == DATA_DIR else os.path.abspath(folder)


_output_context = _OutputContext()


def given(*strategies: Any, **named: Any) -> Callable[[Any], Callable[..., None]]:
    """Like `hypothesis.given`: one seeded example meets the recording, then one more runs."""

    def decorate(test: Callable[..., None]) -> Callable[..., None]:
        def on_one_example() -> Callable[..., None]:
            # A function takes only one settings decorator, and this one may have its own.
            own = getattr(test, "_hypothesis_internal_use_settings", None)
            vars(test).pop("_hypothesis_internal_settings_applied", None)
            draw: Callable[[Any], Callable[..., None]] = hypothesis.given(*strategies, **named)
            return hypothesis.settings(own, max_examples=1)(draw(test))

        seeded, unseeded = hypothesis.seed(0)(on_one_example()), on_one_example()

        def run(self: SerializedTestCase, *args: Any, **kwargs: Any) -> None:
            self.should_serialize = True
            try:
                seeded(self, *args, **kwargs)
            finally:
                self.should_serialize = False
            unseeded(self, *args, **kwargs)

        # Not functools.wraps: pytest would take the drawn parameters for fixtures.
        for name in functools.WRAPPER_ASSIGNMENTS[:4]:
            setattr(run, name, getattr(test, name))
        return run

    return decorate


class SerializedTestCase(hu.HypothesisTestCase):
    should_serialize = False

    def get_output_dir(self) -> str:
        return str(options.folder_for(self._test_file()) / operator_test_type)

    def get_output_filename(self) -> str:
        return f"{self._test_file().stem}.{self._testMethodName}"

    def assertReferenceChecks(
        self,
        device_option: DeviceOption,
        op: OperatorDef,
        inputs: Sequence[Any],
        reference: Callable[..., Any],
        input_device_options: hu.Devices = None,
        threshold: float = 1e-4,
        output_to_grad: str | None = None,
        grad_reference: Callable[..., Any] | None = None,
        atol: float | None = None,
        outputs_to_check: Sequence[int] | None = None,
        ensure_outputs_are_inferred: bool = False,
    ) -> list[Any]:
        outputs = super().assertReferenceChecks(
            device_option,
            op,
            inputs,
            reference,
            input_device_options,
            threshold,
            output_to_grad,
            grad_reference,
            atol,
            outputs_to_check,
            ensure_outputs_are_inferred,
        )
        if self.should_serialize and not options.skip:
            call = OpCall(op, *list(inputs)[: len(op.input)])
            tolerances = threshold, threshold if atol is None else atol
            self._meet_recording(call, outputs, outputs_to_check or None, *tolerances)
        return outputs

    @contextlib.contextmanager
    def set_disable_serialized_check(self, val: bool) -> Iterator[None]:
        previous, options.skip = options.skip, val
        try:
            yield
        finally:
            options.skip = previous

    def _test_file(self) -> Path:
        return Path(inspect.getfile(type(self))).absolute()

    def _meet_recording(
        self,
        call: OpCall,
        outputs: list[Any],
        checked: Sequence[int] | None,
        rtol: float,
        atol: float,
    ) -> None:
        """A recording holds only the outputs that the test checks."""
        folder = Path(self.get_output_dir())
        path = folder / f"{self.get_output_filename()}.zip"
        live = regression.observe(call, outputs)
        if options.record:
            write_recording(path, live)
            if not _output_context.disable_gen_coverage:
                report = folder.parent / "SerializedTestCoverage.md"
                write_coverage_report(report, folder, workspace.RegisteredOperators())
            return
        recorded = regression.require_recording(path)
        if not _has_same_inputs(live, recorded):
            live = regression.replay(recorded, call, checked)
        regression.compare(live, recorded, path, rtol, atol)


def _has_same_inputs(first: Recording, second: Recording) -> bool:
    return len(first.inputs) == len(second.inputs) and all(
        regression.describe(one) == regression.describe(other)
        and np.array_equal(as_array(one), as_array(other))
        for one, other in zip(first.inputs, second.inputs, strict=True)
    )


def testWithArgs() -> None:
    """`unittest.main()`, with the options -G, -O, -D and -C."""
    parser = argparse.ArgumentParser()
    parser.add_argument("-G", "--generate-serialized", action="store_true", help="write recordings")
    parser.add_argument("-O", "--output", default=DATA_DIR, help="the folder of the recordings")
    parser.add_argument("-D", "--disable-serialized-check", action="store_true", help="skip them")
    parser.add_argument("-C", "--disable-gen-coverage", action="store_true", help="write no report")
    chosen, for_unittest = parser.parse_known_args()
    _output_context.should_generate_output = chosen.generate_serialized
    _output_context.output_dir = chosen.output
    _output_context.disable_serialized_check = chosen.disable_serialized_check
    _output_context.disable_gen_coverage = chosen.disable_gen_coverage
    unittest.main(argv=[sys.argv[0], *for_unittest])


# pytest would otherwise collect it from a module that imports it by name.
vars(testWithArgs)["__test__"] = False
