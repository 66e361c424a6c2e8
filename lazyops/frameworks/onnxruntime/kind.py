"""ONNX Runtime libraries, which register their operators with each SessionOptions anew."""

from __future__ import annotations

import os
from typing import Any

from lazyops.binary.elf.symbols import Symbols, read_symbols
from lazyops.frameworks.base import FrameworkKind
from lazyops.kinds.native import dlopen

_ENTRY = "RegisterCustomOps"


def switch_off_telemetry() -> None:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


class OnnxRuntimeKind(FrameworkKind):
    module = "onnxruntime"
    title = "ONNX Runtime"
    distribution = "onnxruntime"
    why_no_operators = (
        "ONNX Runtime cannot list its operators, which serve models alone: see onnx_session_options"
    )

    @staticmethod
    def recognises_symbols(symbols: Symbols) -> bool:
        return _ENTRY in symbols.defined

    def declare(self, path: str) -> None:
        if not self.recognises_symbols(read_symbols(path)):
            raise self.wrong_kind(path, _ENTRY)

    def import_framework(self, path: str) -> None:
        switch_off_telemetry()
        super().import_framework(path)

    def load(self, path: str) -> dict[str, Any]:
        self._path, self._loaded_as = path, dlopen(path).name
        self.new_options()  # A library that refuses this runtime fails here, and once.
        return {}

    def new_options(self) -> Any:
        """Never keep these: a library may later free what it has put in them."""
        options = self.framework.SessionOptions()
        self.add_to(options)
        return options

    def add_to(self, options: Any) -> None:
        try:
            options.register_custom_ops_library(self._loaded_as)
        except Exception as error:
            raise self.refused(self._path, error) from error
