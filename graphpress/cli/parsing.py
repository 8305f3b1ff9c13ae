"""Small additions to argparse."""

from __future__ import annotations

import argparse
import math
from collections.abc import Callable
from typing import NoReturn

from graphpress.errors import InputError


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
    return [
        f"--{spelling}" for spelling in dict.fromkeys([name, name.replace("_", "-"), name.replace("_", "-").lower()])
    ]
