"""Makes text that came from a file fit for a message."""

from __future__ import annotations

from lazyops.errors import printable

MAX_QUOTED_LENGTH = 2000


def excerpt(text: str) -> str:
    """`text` on one line, of bounded length, and with nothing that could steer a terminal."""
    if len(text) > MAX_QUOTED_LENGTH:
        text = text[:MAX_QUOTED_LENGTH] + "..."
    return printable(text)
