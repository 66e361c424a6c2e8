"""The exceptions and the warning that lazyops raises."""

from __future__ import annotations


class OpError(RuntimeError):
    """An operator refused its inputs or attributes, or failed."""


class IoError(OpError):
    """An operator lost a peer or a connection."""


class OpTimeoutError(OpError):
    """An operator waited for longer than it was allowed to."""


class UnknownOpError(AttributeError, RuntimeError):
    """No library provides the operator.

    It is an AttributeError so that `hasattr(ops, name)` works, and a RuntimeError as in Caffe2.
    """
