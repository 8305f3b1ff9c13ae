"""The tasks of models that generate, one token a call, through their key/value cache."""

import csv
import json
import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from graphpress.metrics.words import word_errors

from .job import Feeds, Sample
from .sessions import OnnxRuntime
from .tasks import Task, drawn

PAST = "past_key_values"


class Generation:
    def __init__(self, decoder: OnnxRuntime, constant: Feeds) -> None:
        self._decoder, self._length = decoder, 0
        self._cached = [name for name in decoder.shapes if name.startswith(PAST)]
        self._feeds = dict(constant)
        for name in self._cached:
            _, heads, _, width = decoder.shapes[name]
            self._feeds[name] = np.empty((1, heads, 0, width), np.float32)

    def feed(self, tokens: list[int]) -> np.ndarray:
        """Gives the logits of the token after these."""
        is_first, positions = not self._length, self._length + np.arange(len(tokens))
        self._length += len(tokens)
        self._feeds["input_ids"] = np.array([tokens])
        self._feeds["position_ids"] = positions[None]
        self._feeds["attention_mask"] = np.ones((1, self._length), np.int64)
        self._feeds["use_cache_branch"] = np.array([not is_first])
        outputs = self._decoder(self._feeds)
        for name in self._cached:
            if is_first or ".encoder." not in name:  # later calls give the encoder's keys and values empty
                self._feeds[name] = outputs["present" + name.removeprefix(PAST)]
        return outputs["logits"][0, -1]


class Chat(Task):
    source, kind, figure = "prompts", "generator", "tokens kept"
    most_tokens = 32

    def __init__(self, model: str) -> None:
        from transformers import AutoConfig, AutoTokenizer

        super().__init__(model)
        self.config, self.tokenizer = AutoConfig.from_pretrained(model), AutoTokenizer.from_pretrained(model)

    def copy(self, source: Path, split: str, count: int, target: Path) -> None:
        lines = (source / f"{split}.jsonl").read_bytes().splitlines(keepends=True)
        (target / f"{split}.jsonl").write_bytes(b"".join(drawn(lines, count)))

    def read(self, folder: Path, split: str) -> list[Sample]:
        texts = [json.loads(line)["text"] for line in (folder / f"{split}.jsonl").read_bytes().splitlines()]
        return [Sample(dict(self.tokens_of(text))) for text in texts]

    def tokens_of(self, text: str) -> Feeds:
        turns = [{"role": "user", "content": text}]
        return self.tokenizer.apply_chat_template(turns, add_generation_prompt=True, return_tensors="np")

    def start(self, sessions: Sequence[OnnxRuntime], feeds: Feeds) -> tuple[Generation, list[int]]:
        return Generation(sessions[0], {}), feeds["input_ids"][0].tolist()

    def logits(self, sessions: Sequence[OnnxRuntime], feeds: Feeds, original: np.ndarray | None = None) -> np.ndarray:
        generation, tokens = self.start(sessions, feeds)
        rows = []
        for place in range(self.most_tokens if original is None else len(original)):
            rows.append(generation.feed(tokens))
            tokens = [int((rows if original is None else original)[place].argmax())]
            if tokens == [self.config.eos_token_id]:
                break
        return np.array(rows)

    def count(self, _: Sequence[OnnxRuntime], sample: Sample, original: np.ndarray, own: np.ndarray) -> list[int]:
        return [int(np.sum(own.argmax(1) == original.argmax(1))), len(original)]


class TextToText(Chat):
    files = ("encoder_model.onnx", "decoder_model_merged.onnx")

    def tokens_of(self, text: str) -> Feeds:
        return self.tokenizer(text, return_tensors="np")

    def first_tokens(self) -> list[int]:
        return [self.config.decoder_start_token_id]

    def start(self, sessions: Sequence[OnnxRuntime], feeds: Feeds) -> tuple[Generation, list[int]]:
        encoder, decoder = sessions
        constant = {"encoder_hidden_states": encoder(feeds)["last_hidden_state"]}
        if "attention_mask" in feeds:
            constant["encoder_attention_mask"] = feeds["attention_mask"]
        return Generation(decoder, constant), self.first_tokens()


class Transcription(TextToText):
    """For Whisper, on English."""

    source, figure = "speech", "word error rate"
    most_tokens = 64

    def copy(self, source: Path, split: str, count: int, target: Path) -> None:
        head, *lines = (source / split / "metadata.csv").read_text(encoding="utf-8").splitlines()
        lines = [head, *drawn(lines, count), ""]
        (target / split).mkdir()
        (target / split / "metadata.csv").write_text("\n".join(lines), encoding="utf-8")
        for row in csv.DictReader(lines):
            shutil.copyfile(source / split / row["file_name"], target / split / row["file_name"])

    def read(self, folder: Path, split: str) -> list[Sample]:
        import soundfile
        from transformers import AutoFeatureExtractor

        extract, samples = AutoFeatureExtractor.from_pretrained(self.model), []
        for row in csv.DictReader((folder / split / "metadata.csv").read_text(encoding="utf-8").splitlines()):
            sound, rate = soundfile.read(folder / split / row["file_name"], dtype="float32")
            samples.append(Sample(dict(extract(sound, sampling_rate=rate, return_tensors="np")), row["transcription"]))
        return samples

    def first_tokens(self) -> list[int]:
        self.tokenizer.set_prefix_tokens("en", "transcribe", predict_timestamps=False)
        return self.tokenizer.prefix_tokens

    def count(
        self, sessions: Sequence[OnnxRuntime], sample: Sample, original: np.ndarray, own: np.ndarray
    ) -> list[int]:
        if (own.argmax(1) != original.argmax(1)).any():  # it would have left the original's transcript
            own = self.logits(sessions, sample.feeds)
        heard = self.tokenizer.decode(own.argmax(1).tolist(), skip_special_tokens=True)
        said, heard = (self.tokenizer.normalize(text).split() for text in (sample.truth, heard))
        return [word_errors(said, heard), len(said)]
