"""Compress a model with the PPO agent: the same as `graphpress train`."""

import sys

from graphpress.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]], prog="python train.py"))
