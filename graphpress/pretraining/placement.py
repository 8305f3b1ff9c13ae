"""Train the shipped placement policy again: python -m graphpress.pretraining.placement OUT"""

from __future__ import annotations

import argparse
import sys
import tempfile
from pathlib import Path

from graphpress.cli.main import main
from graphpress.placement.device import Device
from graphpress.placement.generator import random_program
from graphpress.placement.ir_file import program_text

SIZES = range(12, 72)  # a random program of each, with its size as the seed
FLAGS = "--model none --epochs 16000 --update_timestep 32 --K_epochs 2 --lr 0.003"

if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m graphpress.pretraining.placement", description=__doc__)
    parser.add_argument("out", help="the run's folder, which gets policy.npz")
    out = parser.parse_args().out
    with tempfile.TemporaryDirectory() as folder:
        for nodes in SIZES:
            text = program_text(random_program(nodes, Device(), seed=nodes))
            Path(folder, f"random_{nodes}_ir.json").write_text(text, encoding="utf-8")
        sys.exit(main(["train", "--input", folder, "--out", out, *FLAGS.split()]))
