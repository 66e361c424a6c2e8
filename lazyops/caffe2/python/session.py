"""Sessions."""

from __future__ import annotations

from typing import Any

from lazyops import jobs
from lazyops.caffe2.python import workspace
from lazyops.jobs.tasks.session import Session

__all__ = ["LocalSession", "Session"]


class LocalSession(jobs.LocalSession):
    """Runs all nodes in `ws`, which by default is the current workspace."""

    def __init__(self, ws: Any = None) -> None:
        super().__init__(workspace.unwrap(ws))
