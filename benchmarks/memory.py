"""Peak memory of a run on a folder of 256 images and on one of 2,560. The images are shifted copies of those given.

python benchmarks/memory.py MODEL IMAGE_FOLDER [train's flags]
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image, ImageChops

COUNTS = (256, 2560)


def peak_bytes(model: str, images: list[Path], count: int, flags: list[str]) -> int:
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch, "images")).mkdir()
        for number in range(count):
            with Image.open(images[number % len(images)]) as image:
                ImageChops.offset(image.convert("RGB"), 8 * (number // len(images)), 0).save(folder / f"{number}.jpg")
        command = [sys.executable, "-m", "graphpress", "train", "--input", model, "--data", str(folder), "--quiet"]
        command += ["--out", str(Path(scratch, "run")), "--cache-size", "0", *flags]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        return json.loads(Path(scratch, "run/result.json").read_bytes())["peak_memory_bytes"]


def main(model: str, folder: str, *flags: str) -> None:
    images = sorted(path for path in Path(folder).rglob("*") if path.suffix.lower() in (".jpg", ".jpeg", ".png"))
    peaks = [peak_bytes(model, images, count, list(flags)) for count in COUNTS]
    for count, peak in zip(COUNTS, peaks, strict=True):
        print(f"{count:>5} images: {peak / 1e9:.2f} GB, {peak / peaks[0]:.2f} times the first")


if __name__ == "__main__":
    main(*sys.argv[1:])
