"""Run other search methods on the same task: the same as `graphpress compare`."""

import sys

from graphpress.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["compare", *sys.argv[1:]], prog="python train_alt.py"))
