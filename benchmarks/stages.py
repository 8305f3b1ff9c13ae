"""Time per stage and peak memory of a run, and how long --help takes. Run it on an idle machine.

python benchmarks/stages.py --input model.onnx --data calib.npz --max-size 0.125    make a run and report on it
python benchmarks/stages.py RUN_FOLDER...                                           report on finished runs
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from graphpress.util.text import aligned

COMMAND = [sys.executable, "-m", "graphpress", "train"]
PROFILING = ("statistics", "rounding", "latency", "sensitivity", "approximations", "ranking")


def help_seconds() -> float:
    start = time.perf_counter()
    subprocess.run([*COMMAND, "--help"], capture_output=True, check=True)
    return time.perf_counter() - start


def table(folders: list[Path]) -> str:
    results = [json.loads((folder / "result.json").read_bytes()) for folder in folders]
    stages = list(dict.fromkeys(stage for result in results for stage in result["seconds"] if stage != "total"))
    rows = [["seconds", *(folder.name[:18] for folder in folders)]]
    rows += [[stage, *(f"{r['seconds'].get(stage, 0):.1f}" for r in results)] for stage in (*stages, "total")]
    rows.append(["of that, profiling", *(f"{sum(r['seconds'].get(s, 0) for s in PROFILING):.1f}" for r in results)])
    rows.append(["searches", *(str(len(r["trials"])) for r in results)])
    rows.append(["peak memory, GB", *(f"{(r['peak_memory_bytes'] or 0) / 1e9:.2f}" for r in results)])
    return aligned(rows)


def main(words: list[str]) -> None:
    if words and all(Path(word).is_dir() for word in words):
        print(table([Path(word) for word in words]))
    else:
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run([*COMMAND, *words, "--out", folder], stdout=subprocess.DEVNULL, check=True)
            print(table([Path(folder)]))
    print(f"--help: {statistics.median(help_seconds() for _ in range(5)):.2f} s")


if __name__ == "__main__":
    main(sys.argv[1:])
