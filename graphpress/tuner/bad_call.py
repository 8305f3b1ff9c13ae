"""The refusal of a tool call."""

from __future__ import annotations


class BadCall(Exception):
    """The message gives cause and remedy to whoever made the call; `code` names the cause for programs."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


def quoted(text: str) -> str:
    """A caller's own words, escaped and short enough to repeat."""
    return repr(text if len(text) <= 60 else f"{text[:57]}...")
