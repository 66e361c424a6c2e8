"""Per-thread `with` blocks that set a current object."""

from lazyops.jobs.tasks.context import DefaultManaged, Managed

__all__ = ["DefaultManaged", "Managed"]
