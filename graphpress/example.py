"""The embedded example: a small residual CNN, trained on the spot on scikit-learn's 8x8 handwritten digits.

The data is by E. Alpaydin and C. Kaynak (UCI Machine Learning Repository, 1998) and ships with scikit-learn.
"""

from __future__ import annotations

import warnings
from pathlib import Path

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import Tensor, nn

from graphpress.util.parallel import single_threaded_torch
from graphpress.util.progress import Progress

SPLITS = {"data": slice(0, 1000), "val": slice(1000, 1400), "test": slice(1400, None)}
EPOCHS, BATCH = 5, 50


def _conv(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs))


class _Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.a, self.b = _conv(width, width), _conv(width, width)

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(x + self.b(torch.relu(self.a(x))))


class _Digits(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem, self.fine, self.down, self.coarse = _conv(1, 32), _Block(32), _conv(32, 96, 2), _Block(96)
        self.head = nn.Linear(96, 10)

    def forward(self, x: Tensor) -> Tensor:
        x = self.coarse(torch.relu(self.down(self.fine(torch.relu(self.stem(x))))))
        logits: Tensor = self.head(nn.functional.adaptive_avg_pool2d(x, 1).flatten(1))
        return logits


def write_example(folder: Path, progress: Progress) -> dict[str, Path]:
    """Returns the files by the flag that takes each: input, data, val and test."""
    digits = load_digits()
    rows = np.random.default_rng(0).permutation(len(digits.target))
    images, labels = (digits.images[rows, None] / 16).astype(np.float32), digits.target[rows]
    files = {"input": folder / "digits.onnx"} | {flag: folder / f"{flag}.npz" for flag in SPLITS}
    for flag, part in SPLITS.items():
        np.savez(files[flag], image=images[part], labels=labels[part])
    x, y = torch.from_numpy(images[SPLITS["data"]]), torch.from_numpy(labels[SPLITS["data"]]).long()
    with single_threaded_torch(), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        network = _train(x, y, progress)
    with warnings.catch_warnings(action="ignore"):  # the newer exporter, which the warning recommends, needs onnxscript
        axes = {"image": {0: "batch"}, "logits": {0: "batch"}}
        torch.onnx.export(
            network,
            (x[:1],),
            files["input"],
            input_names=["image"],
            output_names=["logits"],
            dynamic_axes=axes,
            dynamo=False,
        )
    return files


def _train(x: Tensor, y: Tensor, progress: Progress) -> nn.Module:
    network, steps = _Digits(), EPOCHS * len(x) // BATCH
    optimiser = torch.optim.AdamW(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.01, total_steps=steps)
    with progress.stage("example", steps, "steps", "train the example") as bar:
        for rows in torch.split(torch.cat([torch.randperm(len(x)) for _ in range(EPOCHS)]), BATCH):
            optimiser.zero_grad()
            nn.functional.cross_entropy(network(x[rows]), y[rows]).backward()  # type: ignore[no-untyped-call]
            optimiser.step()
            schedule.step()
            bar.update()
    return network.eval()
