"""The error of a store that waited too long."""

from lazyops.errors import OpTimeoutError as StoreHandlerTimeoutError

__all__ = ["StoreHandlerTimeoutError"]
