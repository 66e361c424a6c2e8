"""The base class of Caffe2's tests, and helpers that feed random blobs."""

from __future__ import annotations

import os
import shutil
import tempfile
import unittest
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from lazyops.caffe2.python import core, workspace


def rand_array(*dims: int) -> np.ndarray[Any, Any]:
    """From NumPy's global random state, which is the one that a test seeds."""
    return np.array(np.random.rand(*dims) - 0.5, np.float32)


def randBlob(name: str, type: Any, *dims: int, offset: float = 0.0) -> None:
    workspace.FeedBlob(name, np.random.rand(*dims).astype(type) + offset)


def randBlobFloat32(name: str, *dims: int, offset: float = 0.0) -> None:
    randBlob(name, np.float32, *dims, offset=offset)


def randBlobsFloat32(names: Iterable[str], *dims: int, offset: float = 0.0) -> None:
    for name in names:
        randBlobFloat32(name, *dims, offset=offset)


def numOps(net: core.Net) -> int:
    return len(net.Proto().op)


def str_compare(a: str | bytes, b: str | bytes, encoding: str = "utf8") -> bool:
    first, second = (text.decode(encoding) if isinstance(text, bytes) else text for text in (a, b))
    return first == second


def caffe2_flaky(test_method: Any) -> Any:
    """Marks a test that runs only when CAFFE2_RUN_FLAKY_TESTS is 1. No other test runs then."""
    test_method.__caffe2_flaky__ = True
    return test_method


def is_flaky_test_mode() -> bool:
    return os.environ.get("CAFFE2_RUN_FLAKY_TESTS") == "1"


class TestCase(unittest.TestCase):
    """Each test starts with an empty current workspace, and another in `self.ws`."""

    # Python 3.12 removed these spellings.
    assertEquals = unittest.TestCase.assertEqual
    assertNotEquals = unittest.TestCase.assertNotEqual
    assertAlmostEquals = unittest.TestCase.assertAlmostEqual
    assertRaisesRegexp = unittest.TestCase.assertRaisesRegex

    def setUp(self) -> None:
        is_flaky = hasattr(getattr(self, self._testMethodName, None), "__caffe2_flaky__")
        if is_flaky != is_flaky_test_mode():
            self.skipTest("CAFFE2_RUN_FLAKY_TESTS=1 runs the flaky tests, and only those")
        self.ws = workspace.C.Workspace()
        workspace.ResetWorkspace()

    def tearDown(self) -> None:
        workspace.ResetWorkspace()

    def make_tempdir(self) -> Path:
        """A folder that is removed after the test."""
        folder = Path(tempfile.mkdtemp(prefix="caffe2_test."))
        self.addCleanup(shutil.rmtree, folder, ignore_errors=True)
        return folder
