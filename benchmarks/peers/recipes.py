"""The list of peers. As a program, it runs one on a model's files: NAME JOB OUT_FOLDER FILE..."""

import pickle
import sys
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path


@dataclass(frozen=True)
class Recipe:
    title: str
    module: str  # imported only in the tool's own process, so that its imports count in its time
    function: str  # takes the job, the file to read and the file to write


RECIPES = {
    "ort-static": Recipe("ORT static INT8", "onnxruntime_recipes", "static"),
    "ort-dynamic": Recipe("ORT dynamic INT8", "onnxruntime_recipes", "dynamic"),
    "ort-4bit": Recipe("ORT 4-bit", "onnxruntime_recipes", "four_bits"),
    "olive-static": Recipe("Olive static INT8", "olive_recipes", "static"),
    "olive-dynamic": Recipe("Olive dynamic INT8", "olive_recipes", "dynamic"),
    "olive-4bit": Recipe("Olive 4-bit", "olive_recipes", "four_bits"),
    "nncf": Recipe("NNCF INT8", "nncf_recipes", "with_accuracy_control"),
    "torch-pruning": Recipe("Torch-Pruning", "pruning_recipes", "prune_and_tune"),
}


def main(name: str, job: str, out: str, *files: str) -> None:
    recipe = RECIPES[name]
    write = getattr(import_module(f"{__package__}.{recipe.module}"), recipe.function)
    given = pickle.loads(Path(job).read_bytes())
    for file in map(Path, files):
        write(given, file, Path(out, file.name))


if __name__ == "__main__":
    main(*sys.argv[1:])
