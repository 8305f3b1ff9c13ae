"""The list of peers. As a program, it runs one: NAME FOLDER CALIBRATION_SAMPLES EPOCHS OUT_FOLDER."""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import onnx

from .task import Task, is_resnet56


@dataclass(frozen=True)
class Recipe:
    title: str
    module: str  # imported only in the tool's own process, so that a missing package costs one row
    function: str  # writes a model for a task, and may return fields of its row
    suits: Callable[[onnx.ModelProto], bool] = lambda model: True


RECIPES = {
    "ort-static": Recipe("ORT static", "onnxruntime_recipes", "static"),
    "ort-dynamic": Recipe("ORT dynamic", "onnxruntime_recipes", "dynamic"),
    "ort-4bit": Recipe("ORT 4-bit", "onnxruntime_recipes", "four_bits"),
    "nncf": Recipe("NNCF", "nncf_recipes", "plain"),
    "nncf-accuracy": Recipe("NNCF, accuracy control", "nncf_recipes", "with_accuracy_control"),
    "torch-pruning": Recipe("Torch-Pruning", "pruning_recipes", "prune", is_resnet56),
    "torch-pruning-tuned": Recipe("Torch-Pruning, fine-tuned", "pruning_recipes", "prune_and_tune", is_resnet56),
}


def main(name: str, folder: str, calibration_samples: str, epochs: str, out: str) -> None:
    recipe = RECIPES[name]
    write = getattr(import_module(f"{__package__}.{recipe.module}"), recipe.function)
    fields = write(Task(Path(folder), int(calibration_samples), int(epochs)), Path(out, "model.onnx"))
    Path(out, "fields.json").write_text(json.dumps(fields or {}), encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
