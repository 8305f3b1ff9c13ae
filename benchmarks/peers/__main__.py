"""graphpress beside ONNX Runtime's quantisers, NNCF and Torch-Pruning. Run it on an idle machine.

    python -m benchmarks.peers FOLDER... --out DIR

Each FOLDER holds a classifier as model.onnx, and calib.npz, val.npz and test.npz with arrays by input name and
`labels`. DIR gets peers.md, peers.png and a JSON file for each row. A rerun adds the rows that are missing, and times
all files again. benchmarks/peers/requirements.txt lists the packages.
"""

import argparse
from pathlib import Path

from .contest import TOOLS, Contest
from .judging import Judge
from .plot import plot
from .rows import read_models
from .table import tables
from .task import FILES, Task


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def parse(words: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.peers", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("folders", nargs="*", type=Path, metavar="FOLDER")
    add("--out", type=Path, required=True, metavar="DIR")
    add("--only", nargs="+", choices=TOOLS, default=TOOLS, metavar="TOOL", help=f"some of {', '.join(TOOLS)}")
    add("--retry", action="store_true", help="run the rows that failed again")
    add("--redraw", action="store_true", help="run nothing; write the table and the plot from the rows in DIR")
    for flag, default, meaning in (
        ("--time-limit", 300, "seconds for each graphpress run (%(default)s)"),
        ("--timeout", 1800, "seconds after which a peer is stopped, or graphpress past its limit (%(default)s)"),
        ("--calibration-samples", Task.calibration_samples, "for the peers' ranges and statistics (%(default)s)"),
        ("--epochs", Task.epochs, "of the fine-tuning after Torch-Pruning (%(default)s)"),
        ("--val-samples", None, "judge on the first N of validation; the tools still get all"),
        ("--test-samples", None, "judge on the first N of test"),
    ):
        add(flag, type=positive, default=default, metavar="N", help=meaning)
    flags = parser.parse_args(words)
    flags.folders = [folder.resolve() for folder in flags.folders]
    if not flags.folders and not (flags.redraw and read_models(flags.out)):
        parser.error("give a FOLDER, or --redraw with a DIR that holds results")
    if len({folder.name for folder in flags.folders}) < len(flags.folders):
        parser.error("the folders need different names, as results are stored by them")
    for path in (folder / name for folder in flags.folders for name in FILES):
        if not path.is_file():
            parser.error(f"{path} is missing")
    return flags


def main(words: list[str] | None = None) -> None:
    flags = parse(words)
    for folder in [] if flags.redraw else flags.folders:
        task, results = Task(folder, flags.calibration_samples, flags.epochs), flags.out / folder.name
        judge = Judge(task, results / "logits", flags.val_samples, flags.test_samples)
        Contest(task, results, judge, flags.time_limit, flags.timeout).run(flags.only, flags.retry)
    models = read_models(flags.out)
    text = tables(models)
    (flags.out / "peers.md").write_text(text, encoding="utf-8")
    plot(models, flags.out / "peers.png")
    print(text, end="")


if __name__ == "__main__":
    main()
