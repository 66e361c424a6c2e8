"""Makes text that came from a file safe to show."""

from __future__ import annotations

MAX_QUOTED_LENGTH = 2000


def printable(text: str) -> str:
    """`text` on one line, with the characters that could steer a terminal written as escapes."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def excerpt(text: str) -> str:
    """As `printable`, and short enough for a message."""
    if len(text) > MAX_QUOTED_LENGTH:
        text = text[:MAX_QUOTED_LENGTH] + "..."
    return printable(text)
