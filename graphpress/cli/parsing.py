"""Small additions to argparse."""

from __future__ import annotations

import argparse
import math
from collections.abc import Callable
from typing import Any, NoReturn

from graphpress.errors import InputError

Add = Callable[..., object]  # the `add_argument` of a parser or of one of its groups


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See {self.prog} --help.")


def ranged(kind: type[float], least: float, most: float = 1e18, exclusive: bool = False) -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            value = kind(text)
        except ValueError:
            value = math.nan
        if not least <= value <= most or (exclusive and value == least):
            bounds = f"{'above' if exclusive else 'from'} {least:g}" + f" up to {most:.10g}" * (most < 1e18)
            raise argparse.ArgumentTypeError(f"{text!r} is not a {'whole ' * (kind is int)}number {bounds}")
        return value

    return parse


def spellings(name: str) -> list[str]:
    dashed = name.replace("_", "-")
    return [f"--{spelling}" for spelling in dict.fromkeys([name, dashed, dashed.lower()])]


def add_spellings(add: Add, name: str, **options: Any) -> None:
    """All spellings work, and --help shows the first."""
    first, *others = spellings(name)
    add(first, **options)
    if others:
        add(*others, dest=name, **options | {"help": argparse.SUPPRESS})
