"""The tools as a prompt for a person."""

from __future__ import annotations

import io
import shlex
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from graphpress.tuner.episode import TOOLS
from graphpress.util.text import show

PlanDocument = dict[str, Any]
Caller = Callable[[str, dict[str, str]], tuple[str, PlanDocument | None]]  # the reply, and the plan at the end
COMMANDS = """\
profile LAYERS           reveal their loss and costs under each setting
quantize LAYERS DTYPE    such as: quantize B2,B3 INT4
prune LAYERS SPARSITY    such as: prune B2 25%
revert LAYERS            back to the original
benchmark                the whole network against the limits
submit                   finish, and write plan.json
help, quit               these use no call"""


def converse(briefing: str, call: Caller) -> PlanDocument | None:
    """Returns None if the person leaves before the episode is over."""
    if interactive := sys.stdin.isatty():
        with suppress(ImportError):
            import readline  # noqa: F401  (gives `input` editing and history)
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(errors="replace")  # a stray byte must not end the episode
    show(f"{briefing}\n\n{COMMANDS}")
    while True:
        try:
            line = input("\n> ").strip("\ufeff \t\r")
        except EOFError:
            return None
        if not interactive:
            show(line)
        try:
            name, *words = shlex.split(line) or [""]
        except ValueError as error:
            show(f"{error}. Type the line again.")
            continue
        if (name := name.lower()) in ("quit", "exit"):
            return None
        if name in ("help", "?"):
            show(f"{briefing}\n\n{COMMANDS}")
        elif name:
            text, plan = call(*_tool_call(name, words))
            show(text)
            if plan:
                return plan


def _tool_call(name: str, words: list[str]) -> tuple[str, dict[str, str]]:
    """Spare words are further layers. The episode explains whatever else is wrong."""
    tool = f"{name}_layer" if f"{name}_layer" in TOOLS else name
    names = TOOLS.get(tool) or ("layer_id",)
    if (layers := len(words) - len(names) + 1) > 1:
        words = [",".join(words[:layers]), *words[layers:]]
    return tool, dict(zip(names, words, strict=False))
