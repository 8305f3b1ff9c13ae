"""From what the user gave as --data, --val and --test to samples. A file is recognised by its content."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from graphpress.data.audio import holds_sound, read_audio
from graphpress.data.batches import read_batches
from graphpress.data.context import Context
from graphpress.data.images.folders import read_images
from graphpress.data.inputs import batch_axes
from graphpress.data.listing import LITTER
from graphpress.data.numpy_files import read_numpy
from graphpress.data.options import Given, InMemory
from graphpress.data.prose import read_prose
from graphpress.data.screening import Fingerprinted
from graphpress.data.sounds import read_sounds, sound_files
from graphpress.data.tables.reading import read_table
from graphpress.errors import InputError
from graphpress.families.interface import TextFamily
from graphpress.util.file_kinds import Kind, kind_of
from graphpress.util.plugins import is_plugin, load_plugin, plugin_error

TOKENS_PER_SAMPLE = 16  # so many of a language model's answers tell about as much as one of a classifier's
SPLIT_NAMES = {
    "data": ("calib", "calibration", "train", "training"),
    "val": ("val", "valid", "validation", "dev"),
    "test": ("test",),
}
TAKES = (
    "Samples are an npz or npy file (np.savez), a CSV, TSV, JSON Lines or text file, a folder of images, "
    "recordings for a model of sound, or file.py:function, which may load them from anything"
)


def splits_in(given: Given) -> dict[str, Given]:
    """By flag, the splits of a data set's folder, such as calib, val and test; otherwise just `given` as the data."""
    if isinstance(given, InMemory) or not given.is_dir():
        return {"data": given}
    entries, found = sorted(given.iterdir()), dict[str, Given]()
    for flag, names in SPLIT_NAMES.items():
        matches = [[entry for entry in entries if entry.stem.lower() == name] for name in names]
        if only := next((some[0] for some in matches if len(some) == 1), None):
            found[flag] = only
    if "val" in found and "data" not in found:
        found["data"] = found.pop("val")
    usual = {name for names in SPLIT_NAMES.values() for name in names}
    other_folders = sum(x.is_dir() and x.name.lower() not in usual and not x.name.startswith(LITTER) for x in entries)
    # Beside many other folders, `train` is one of the classes.
    return found if "data" in found and other_folders < len(found) else {"data": given}


def read_samples(given: Given, context: Context, most: int) -> Fingerprinted:
    """Up to `most` samples from all over it, in a random order."""
    context.guessed.clear()
    context.replying = None
    samples = _read(given, context, most)
    if (count := len(samples.rows)) < samples.batch:
        batch = f" and the model takes {samples.batch} at once" if count else ""
        raise InputError(f"{given} holds {count} samples{batch}. Give a few hundred.")
    worth = max(1, samples.real_length // TOKENS_PER_SAMPLE) if isinstance(context.family, TextFamily) else 1
    if context.replying:
        worth = max(1, context.replying.tokens // TOKENS_PER_SAMPLE)
    return replace(
        samples.only(samples.rows.tolist()),
        worth=int(min(worth, 64)),
        replying=context.replying,
        pads_left=getattr(context.tokenizer, "padding_side", "") == "left",
        class_names=context.class_names,
        order_guessed="order" in context.guessed,
        scale_guessed="scale" in context.guessed,
        axes={} if samples.fed_back else batch_axes(context.inputs),
    )


def _read(given: Given, context: Context, most: int) -> Fingerprinted:
    if isinstance(given, InMemory):
        return read_batches(given.value, context, given, most)
    if is_plugin(name := str(given)):
        function = load_plugin(name)
        try:
            batches = function()
        except Exception as error:
            raise plugin_error(name, error) from error
        return read_batches(batches, context, name, most)
    if any(item.filled_by for item in context.inputs) and (sounds := sound_files(given)):
        return read_sounds(given, sounds, context, most)
    if context.own.sound and holds_sound(given):
        return read_audio(given, context, most)
    if given.is_dir():
        return read_images(given, context, most)
    if _is_numpy(given):
        return read_numpy(given, context, most)
    prose = isinstance(context.family, TextFamily) and given.suffix.lower() not in (
        ".csv",
        ".tsv",
        ".json",
        ".jsonl",
        ".ndjson",
    )
    return (read_prose if prose else read_table)(given, context, most)


def _is_numpy(path: Path) -> bool:
    if not path.is_file():
        raise InputError(f"{path} {'is not a file' if path.exists() else 'does not exist'}. Check the path.")
    kind = kind_of(path)
    if kind and kind not in (Kind.ZIP, Kind.NPY):
        raise InputError(f"{path} is {kind.meaning}. {TAKES}.")
    if path.suffix == ".py":
        raise InputError(f"{path} is a Python file. Name the function that gives the batches, as in {path}:batches.")
    return kind is not None
