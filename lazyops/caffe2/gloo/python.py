"""The error of a collective that lost a peer."""

from lazyops.errors import IoError

__all__ = ["IoError"]
