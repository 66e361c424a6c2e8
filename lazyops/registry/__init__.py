"""Holds requests for libraries, and loads them when their operators are needed.

`api`, `table` and `locks` only record. All else is imported by the first trigger.
"""

from lazyops.registry.api import Library, Namespace, Registry, Snapshot, default_registry

__all__ = ["Library", "Namespace", "Registry", "Snapshot", "default_registry"]
