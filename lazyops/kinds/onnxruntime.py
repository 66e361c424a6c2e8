"""ONNX Runtime libraries, which register their operators with each SessionOptions anew."""

from __future__ import annotations

import os
from typing import Any

from lazyops.kinds.framework import ONNX_RUNTIME_ENTRY, FrameworkLibrary
from lazyops.kinds.native import dlopen


def switch_off_telemetry() -> None:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


class OnnxRuntimeLibrary(FrameworkLibrary):
    """It declares nothing: its operators run only inside a session, which cannot list them."""

    kind = "onnxruntime"
    title = "ONNX Runtime"
    distribution = "onnxruntime"

    def __init__(self, path: str) -> None:
        super().__init__(path)
        if ONNX_RUNTIME_ENTRY not in self.symbols.defined:
            raise self.wrong_kind(ONNX_RUNTIME_ENTRY)

    def prepare(self) -> None:
        switch_off_telemetry()
        super().prepare()

    def load(self) -> None:
        self._loaded_as = dlopen(self.path).name
        # Kept for asking what it has. A library that refuses this runtime fails here, and once.
        self.options = self.framework.SessionOptions()
        self.add_to(self.options)
        self.declarations = {}

    def add_to(self, options: Any) -> None:
        try:
            options.register_custom_ops_library(self._loaded_as)
        except Exception as error:
            raise self.refused(error) from error
