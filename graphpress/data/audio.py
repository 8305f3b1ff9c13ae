"""Samples from a folder of recordings: flat, with a folder per class, or with a table of transcripts or labels."""

from __future__ import annotations

import hashlib
import math
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from graphpress.data.classes import class_indices
from graphpress.data.context import Context, SoundSteps
from graphpress.data.listing import Media, files_in
from graphpress.data.samples import draw
from graphpress.data.screening import Fingerprinted
from graphpress.data.spool import Record, spool
from graphpress.data.tables.delimited import column_key, read_delimited
from graphpress.data.tables.json_rows import json_rows
from graphpress.errors import InputError, first_line
from graphpress.util.arrays import Array
from graphpress.util.extras import import_extra

SUFFIXES = (".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff")
UNREAD = (".m4a", ".aac", ".wma", ".webm", ".amr", ".mp4")
RECORDINGS = Media("recording", SUFFIXES, UNREAD, "WAV, FLAC, OGG, MP3 or AIFF file", "WAV or FLAC")
TABLES = ("metadata.csv", "metadata.tsv", "metadata.jsonl")
FILE_COLUMNS = ("file_name", "filename", "file", "path", "audio", "audio_filepath")
TEXT_COLUMNS = ("transcription", "transcript", "text", "sentence", "normalized_text")
LABEL_COLUMNS = ("label", "class", "category", "intent")
MIN_SECONDS = 0.1  # the first convolutions of a model need about a quarter of this
MIN_RATE, MAX_RATE = 1000, 768_000


@dataclass(frozen=True)
class _Recording:
    path: Path
    note: str | None = None  # its transcript, or the name of its class


def holds_sound(path: Path) -> bool:
    """Whether it is meant for `read_audio`, given that the model listens."""
    return path.is_dir() or path.name.lower() in TABLES or (path.is_file() and path.suffix.lower() in SUFFIXES + UNREAD)


def read_audio(given: Path, context: Context, most: int) -> Fingerprinted:
    steps = context.own.sound
    assert steps
    transcribes = context.own.tokenizer is not None
    everything = _recordings(given, context, transcribes)
    drawn = [everything[row] for row in draw(len(everything), most, context.seed)]
    notes: list[str | None] = []
    cut, short = 0, 0

    def records() -> Iterator[Record]:
        nonlocal cut, short
        for recording in drawn:
            sound, whole = read_sound(recording.path, steps)
            if len(sound) < MIN_SECONDS * steps.rate:
                short += 1
                continue
            cut += not whole
            notes.append(recording.note if whole or not transcribes else None)
            yield Record(dict(steps.features(sound)), str(recording.path), len(notes) - 1)

    samples = spool(records(), context, given, most)
    context.progress.note(f"Sound of {given}: {len(notes)} recordings, as one channel at {steps.rate} Hz.")
    if short:
        context.progress.warn(f"{short} recording(s) of {given} are under {MIN_SECONDS} s long, and were left out.")
    if cut:
        unused = ", and their transcripts were not used" if transcribes and any(x.note for x in drawn) else ""
        context.progress.warn(f"{cut} recording(s) of {given} were cut to their first {steps.seconds} s{unused}.")
    kept = [notes[int(number)] for number in samples.labels or ()]
    if transcribes and any(kept):
        content = hashlib.sha256(repr((samples.content, kept)).encode()).hexdigest()
        return replace(samples, labels=None, transcripts=kept, content=content)
    return replace(samples, labels=None if transcribes else _labels(kept, everything, context, given))


def _labels(kept: list[str | None], everything: list[_Recording], context: Context, given: Path) -> list[Array] | None:
    if not any(kept):
        return None
    if not all(kept):
        context.progress.warn(f"The labels of {given} were not used, as {kept.count(None)} sample(s) have none.")
        return None
    indices = class_indices((x.note for x in everything if x.note), context, given)
    return None if indices is None else [np.array(indices[str(name)]) for name in kept]


def _recordings(given: Path, context: Context, transcribes: bool) -> list[_Recording]:
    if given.name.lower() in TABLES and given.is_file():
        return _listed(given, context, transcribes)
    files = files_in(given) if given.is_dir() else [given]
    if tables := [path for path in files if path.name.lower() in TABLES]:
        one_a_folder = {path.parent: path for path in reversed(tables)}
        return [x for table in sorted(one_a_folder.values()) for x in _listed(table, context, transcribes)]
    paths = RECORDINGS.among(files, given, context.progress)
    filed = [path for path in paths if given.is_dir() and path.parent != given]
    if transcribes or len(filed) <= len(paths) / 2:
        return list(map(_Recording, paths))
    if loose := len(paths) - len(filed):
        context.progress.warn(f"{loose} recording(s) of {given} lie outside the classes' folders, and were left out.")
    return [_Recording(path, path.relative_to(given).parts[0]) for path in filed]


def _listed(table: Path, context: Context, transcribes: bool) -> list[_Recording]:
    """As in Hugging Face's audiofolder, the table says which files are samples."""
    context.used.add("label_column")
    named = context.options.label_column
    wanted = (column_key(named),) if named else TEXT_COLUMNS if transcribes else LABEL_COLUMNS
    # macOS writes the accents of names as characters of their own.
    on_disk = {_key(path.relative_to(table.parent).as_posix()): path for path in files_in(table.parent)}
    found, noted = [], False
    for place, cells in _rows(table, context, {*FILE_COLUMNS, *wanted}):
        row = {column_key(name): value for name, value in cells.items()}
        if not (column := next((name for name in FILE_COLUMNS if name in row), None)):
            raise InputError(f"There is no column file_name in {place} of {table}. Give each row its recording's path.")
        if not (path := on_disk.get(_key(str(row[column])))):
            raise InputError(
                f"{table} names {str(row[column])[:200]!r} in {place}, and no such file lies in or below its folder. "
                "Give paths from that folder, or remove the row."
            )
        notes = [row[name] for name in wanted if name in row]
        noted |= bool(notes)
        found.append(_Recording(path, None if not notes or notes[0] is None else str(notes[0]).strip() or None))
    if not found:
        raise InputError(f"{table} lists no recording. Add a row for each, or remove it.")
    if not noted:
        remedy = f"{table} has no column {wanted[0]!r}. Name the one with the right answers with --label-column."
        if named:
            raise InputError(remedy)
        context.progress.warn(f"{remedy} Quality is measured against the original's answers.")
    return found


def _key(name: str) -> str:
    return unicodedata.normalize("NFC", name.strip().replace("\\", "/")).removeprefix("./")


def _rows(table: Path, context: Context, known: set[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    if table.suffix.lower() == ".jsonl":
        return json_rows(table, context.encoding)
    return ((f"line {line}", row) for line, row in read_delimited(table, context.encoding, known))


def read_sound(path: Path, steps: SoundSteps) -> tuple[Array, bool]:
    """The mean of the channels at the model's rate, and whether that is the whole recording."""
    soundfile = import_extra("soundfile", "hf", "A folder of recordings")
    try:
        with path.open("rb") as stream, soundfile.SoundFile(stream) as file:
            rate = file.samplerate
            if not MIN_RATE <= rate <= MAX_RATE:
                raise InputError(f"{path} states a rate of {rate} Hz, so it is damaged. Save it again, or remove it.")
            values = file.read(steps.seconds * rate + 1, "float32", always_2d=True)
    except soundfile.LibsndfileError as error:
        cause = first_line(RuntimeError(error.error_string))
        raise InputError(f"{path} cannot be read ({cause}). Save it again as WAV or FLAC, or remove it.") from error
    sound, common = values[: steps.seconds * rate].mean(1), math.gcd(rate, steps.rate)
    if not np.isfinite(sound).all():
        raise InputError(f"{path} holds NaN or infinity. Mend or remove it.")
    if rate != steps.rate and len(sound):
        from scipy.signal import resample_poly  # a second to import

        sound = resample_poly(sound, steps.rate // common, rate // common).astype(np.float32)
    return sound, len(values) <= steps.seconds * rate
