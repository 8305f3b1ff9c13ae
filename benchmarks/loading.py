"""What it costs to load each ONNX file, beside the first. Run it on an idle Linux machine with glibc.

python benchmarks/loading.py original.onnx other.onnx...
"""

import os
import statistics
import subprocess
import sys
from pathlib import Path

# A process of its own for each load, as the peak cannot be reset.
LOAD = """
import ctypes, re, sys, time, onnxruntime
def megabytes(name):
    return int(re.search(name + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024 / 1e6
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
before, start = megabytes("VmRSS"), time.perf_counter()
session = onnxruntime.InferenceSession(sys.argv[1], options)
print(time.perf_counter() - start, megabytes("VmHWM") - before, megabytes("VmRSS") - before)
ctypes.CDLL("libc.so.6").malloc_trim(0)
print(megabytes("VmRSS") - before)
"""


def load(path: str) -> list[float]:
    environment = os.environ | {"ORT_DISABLE_TELEMETRY": "1"}
    runs = [subprocess.check_output([sys.executable, "-c", LOAD, path], env=environment).split() for _ in range(3)]
    return [statistics.median(map(float, column)) for column in zip(*runs, strict=True)]


def main(paths: list[str]) -> None:
    rows = [[Path(path).stat().st_size / 1e6, *load(path)] for path in paths]
    print("| File | MB | Seconds to load | Peak, MB | Resident, MB | After `malloc_trim`, MB |\n|---|" + "---:|" * 5)
    for path, row in zip(paths, rows, strict=True):
        print(f"| {path} |", " | ".join(f"{x:.3g} ({x / y:.2f})" for x, y in zip(row, rows[0], strict=True)), "|")


if __name__ == "__main__":
    main(sys.argv[1:])
