"""One tool's result on one model, stored as OUT/MODEL/NAME.json."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

ORIGINAL = "original"
GRAPHPRESS = "graphpress"


@dataclass
class Row:
    name: str
    title: str
    seconds: float = 0  # wall time of the tool's process
    failure: str = ""  # why there is no file, or why the file does not count
    note: str = ""
    file: str = ""  # relative to the row's JSON

    # graphpress only
    budgets: dict[str, float] = field(default_factory=dict)  # by size, latency and macs
    cold: bool = False  # its cache was empty
    made_for: list[str] = field(default_factory=list)  # the peers whose costs are its budgets

    # Fractions of the original's. MACs are the tool's own count, where it gives one.
    size: float | None = None
    latency: float | None = None
    macs: float | None = None

    validation_kl: float | None = None
    test_kl: float | None = None
    accuracy: float | None = None  # top-1 on test, per cent
    agreement: float | None = None  # with the original's top-1 on test, per cent
    samples: list[int] = field(default_factory=list)  # how many of validation and of test were judged

    @property
    def is_peer(self) -> bool:
        return self.name != ORIGINAL and not self.budgets

    @property
    def measured(self) -> bool:
        return self.test_kl is not None and self.latency is not None

    def save(self, folder: Path) -> None:
        draft = folder / f"{self.name}.part"
        draft.write_text(json.dumps(asdict(self), indent=1) + "\n", encoding="utf-8")
        draft.replace(folder / f"{self.name}.json")


def read_rows(folder: Path) -> list[Row]:
    return [Row(**json.loads(path.read_bytes())) for path in sorted(folder.glob("*.json"), key=lambda path: path.stem)]


def read_models(out: Path) -> dict[str, list[Row]]:
    return {path.parent.name: read_rows(path.parent) for path in sorted(out.glob(f"*/{ORIGINAL}.json"))}
