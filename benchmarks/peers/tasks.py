"""What the benchmark needs to know of a kind of model, and the classifiers. graphpress prepares none of the feeds."""

import csv
import json
import random
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from .job import Feeds, Sample
from .sessions import Session


def drawn(items: Sequence[Any], count: int) -> list[Any]:
    return random.Random(0).sample(list(items), min(count, len(items)))


class Task:
    source: str  # its folder among the samples
    kind: str  # of the peers' job
    figure = "accuracy"
    files = ("model.onnx",)

    def __init__(self, model: str) -> None:
        self.model = model

    def copy(self, source: Path, split: str, count: int, target: Path) -> None:
        """Draws a split's samples into the folder `target`, from which every tool gets them."""
        raise NotImplementedError

    def read(self, folder: Path, split: str) -> list[Sample]:
        raise NotImplementedError

    def logits(self, sessions: Sequence[Session], feeds: Feeds, original: np.ndarray | None = None) -> np.ndarray:
        """(answers, classes). A generator follows the `original`'s tokens, if it is given their logits."""
        return sessions[0](feeds)["logits"]

    def count(self, sessions: Sequence[Session], sample: Sample, original: np.ndarray, own: np.ndarray) -> list[int]:
        """The sample's part in the numerator and the denominator of the task's figure."""
        return [int(own.argmax() == sample.truth), 1]


class Photos(Task):
    """For a model of timm."""

    source, kind = "imagenet", "images"

    def copy(self, source: Path, split: str, count: int, target: Path) -> None:
        shutil.copyfile(source / "classes.txt", target / "classes.txt")
        for path in drawn(sorted(source.glob(f"{split}/*/*")), count):
            (target / split / path.parent.name).mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, target / path.relative_to(source))

    def read(self, folder: Path, split: str) -> list[Sample]:
        from huggingface_hub import hf_hub_download

        config = json.loads(Path(hf_hub_download(self.model, "config.json")).read_bytes())["pretrained_cfg"]
        side, classes = config["input_size"][-1], (folder / "classes.txt").read_text(encoding="utf-8").split()
        outer = int(side / config["crop_pct"])

        def sample(path: Path) -> Sample:
            image = ImageOps.fit(Image.open(path).convert("RGB"), (outer, outer), Image.Resampling.BICUBIC)
            start = round((outer - side) / 2)
            pixels = np.asarray(image.crop((start, start, start + side, start + side))) / 255
            pixels = np.moveaxis((pixels - config["mean"]) / config["std"], 2, 0)
            return Sample({"pixel_values": np.array([pixels], np.float32, order="C")}, classes.index(path.parent.name))

        return list(map(sample, sorted(folder.glob(f"{split}/*/*"))))


class SmallImages(Task):
    """CIFAR-10, as arrays. Its training images give both calibration and validation."""

    source, kind = "cifar10", "images"

    def copy(self, source: Path, split: str, count: int, target: Path) -> None:
        rows = slice(-count, None) if split == "val" else slice(count)
        with np.load(source / ("test.npz" if split == "test" else "calib.npz")) as arrays:
            pixels = np.moveaxis(arrays["x"][rows] / np.float32(255), 3, 1)
            np.savez(target / f"{split}.npz", input=np.ascontiguousarray(pixels), labels=arrays["y"][rows])

    def read(self, folder: Path, split: str) -> list[Sample]:
        with np.load(folder / f"{split}.npz") as arrays:
            pairs = zip(arrays["input"], arrays["labels"].tolist(), strict=True)
            return [Sample({"input": pixels[None]}, label) for pixels, label in pairs]


class Reviews(Task):
    """Each sentence has its own length, so no tool gains by skipping padding."""

    source, kind = "sst2", "texts"

    def copy(self, source: Path, split: str, count: int, target: Path) -> None:
        head, *lines = (source / f"{split}.tsv").read_text(encoding="utf-8").splitlines()
        (target / f"{split}.tsv").write_text("\n".join([head, *drawn(lines, count), ""]), encoding="utf-8")

    def read(self, folder: Path, split: str) -> list[Sample]:
        from transformers import AutoTokenizer

        tokenizer = AutoTokenizer.from_pretrained(self.model)
        with (folder / f"{split}.tsv").open(encoding="utf-8") as file:
            rows = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
        return [Sample(dict(tokenizer(row["sentence"], return_tensors="np")), int(row["label"])) for row in rows]
