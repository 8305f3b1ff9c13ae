"""The models, their samples, and the tools that each is given to."""

from dataclasses import dataclass

from .generators import Chat, TextToText, Transcription
from .tasks import Photos, Reviews, SmallImages, Task


@dataclass(frozen=True)
class Case:
    title: str
    model: str  # a Hugging Face name, or an ONNX file beside the samples
    task: type[Task]
    data: str  # the name of the folder that graphpress is given
    counts: tuple[int, int, int]  # of the samples for calibration, validation and test
    peers: tuple[str, ...]  # the first is the INT8 that ONNX Runtime's documentation advises for such a model
    flags: tuple[str, ...] = ()
    seeds: int = 1

    @property
    def command(self) -> list[str]:
        return ["graphpress", "train", "--input", self.model, "--data", f"{self.data}/", *self.flags]


CASES = {
    "resnet18": Case(
        "ResNet-18",
        "timm/resnet18.a1_in1k",
        Photos,
        "photos",
        (256, 256, 1000),
        ("ort-static", "olive-static", "nncf"),
        seeds=3,
    ),
    "distilbert": Case(
        "DistilBERT",
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        Reviews,
        "reviews",
        (512, 256, 872),
        ("ort-dynamic", "ort-static", "ort-4bit", "olive-dynamic"),
        seeds=3,
    ),
    "whisper": Case(
        "Whisper-tiny",
        "openai/whisper-tiny",
        Transcription,
        "clips",
        (32, 16, 48),
        ("ort-dynamic", "olive-dynamic"),
        ("--max-size", "0.2", "--time-limit", "300"),
    ),
    "flan-t5": Case(
        "Flan-T5-small",
        "google/flan-t5-small",
        TextToText,
        "prompts",
        (128, 32, 64),
        ("ort-dynamic", "olive-dynamic"),
        ("--max-size", "0.17", "--time-limit", "200"),
    ),
    "smollm2": Case(
        "SmolLM2-135M",
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        Chat,
        "prompts",
        (128, 32, 20),
        ("ort-dynamic", "ort-4bit", "olive-4bit"),
        ("--max-size", "0.17", "--ort-operators", "--time-limit", "400"),
    ),
    "resnet56": Case(
        "ResNet-56",
        "resnet56.onnx",
        SmallImages,
        "samples",
        (512, 256, 1000),
        ("ort-static", "torch-pruning"),
        ("--max-macs", "0.5", "--time-limit", "120"),
    ),
}
