"""`ops`, and the builder behind it."""

from __future__ import annotations

from typing import Any

from lazyops.caffe2.python._net import Net
from lazyops.jobs.tasks import builder
from lazyops.jobs.tasks.operations import Operations, ops

__all__ = ["NetBuilder", "Operations", "ops"]


class NetBuilder(builder.NetBuilder):
    _dialect = builder.Dialect(Net, extends_given_nets=True)
    # The current one may be a loop, or a task's.
    current: Any = builder.NetBuilder.current
