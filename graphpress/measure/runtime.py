"""Sessions of stock ONNX Runtime, and running many samples through them."""

from __future__ import annotations

import json
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeAlias

from graphpress.errors import InputError, first_line
from graphpress.measure.bfloat16 import Bfloat16Session, has_bfloat16
from graphpress.network import external
from graphpress.network.draws import DRAW, draw_of, with_drawn_input
from graphpress.util.arrays import Feed
from graphpress.util.memory import trim_heap
from graphpress.util.ort_import import ort
from graphpress.util.scratch import scratch_folder

Session: TypeAlias = ort.InferenceSession
CPU = "CPUExecutionProvider"


@dataclass(frozen=True)
class Kernel:
    """One node of the optimised graph, in one run."""

    name: str
    op: str
    ms: float
    inputs: list[list[int]]  # shapes
    outputs: list[list[int]]


@dataclass(frozen=True)
class Runtime:
    """How the user's deployment runs a model."""

    threads: int = 1
    provider: str = CPU
    repeatable: bool = False  # whether a sample always gets the same random numbers, as scoring needs

    @property
    def scoring(self) -> Runtime:
        return Runtime(1, self.provider, repeatable=True)

    def options(self) -> ort.SessionOptions:
        options = ort.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = self.threads, 4
        # Sessions take turns here; the idle threads of one must not spin while another is timed.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(external.ROOT))
        return options

    def open(self, model: bytes, options: ort.SessionOptions | None = None) -> Session:
        make_room()
        drawn = with_drawn_input(model) if self.repeatable else None
        session = ort.InferenceSession(drawn or model, options or self.options(), providers=[self.provider])
        if self.provider not in session.get_providers():  # ONNX Runtime would go on, on the CPU
            raise InputError(f"--provider {self.provider} does not start here. Check its libraries and its driver.")
        session = Bfloat16Session(session) if has_bfloat16(session) else session
        return Drawing(session) if drawn else session

    def latest(self, model: bytes) -> Session:
        """For a model that is timed and scored in a row, as its decoders may take seconds to load."""
        return _latest_session(model, replace(self, repeatable=self.repeatable and bool(with_drawn_input(model))))

    def trace(self, model: bytes, feed: Feed, runs: int, options: ort.SessionOptions) -> list[list[Kernel]]:
        """`options` turn the profiler on."""
        session = self.open(model, options)
        for _ in range(runs):
            session.run(None, feed)
        return profiled_kernels(session)[:runs]


class Drawing:
    """The session of a model whose random numbers follow from its feed."""

    def __init__(self, session: Session) -> None:
        self._session, self.get_outputs = session, session.get_outputs

    def get_inputs(self) -> list[Any]:
        return [value for value in self._session.get_inputs() if value.name != DRAW]

    def run(self, names: list[str] | None, feed: Feed) -> Any:
        return self._session.run(names, feed | {DRAW: draw_of(feed)})


PLAIN = Runtime()


class EvictableSession:
    """A large model's session. It closes whenever another session opens, and opens again when it is needed."""

    def __init__(self, model: bytes, runtime: Runtime) -> None:
        self._model, self._runtime, self._lock = model, runtime, threading.Lock()
        self.session: Session | None = None
        _evictable.add(self)
        self.get_inputs, self.get_outputs = (
            _copied(x) for x in (self._opened().get_inputs(), self._opened().get_outputs())
        )

    def _opened(self) -> Session:
        with self._lock:
            session = self.session = self.session or self._runtime.open(self._model)
            return session

    def run(self, names: list[str] | None, feed: Feed) -> Any:
        return self._opened().run(names, feed)


_evictable: weakref.WeakSet[EvictableSession] = weakref.WeakSet()


def _copied(values: list[Any]) -> Callable[[], list[Any]]:
    """ONNX Runtime's own descriptions would keep their session alive."""
    return [SimpleNamespace(name=x.name, type=x.type, shape=x.shape) for x in values].copy


@lru_cache(maxsize=1)
def _latest_session(model: bytes, runtime: Runtime) -> Session:
    """It is kept until another one opens."""
    return runtime.open(model)


def make_room() -> None:
    """Ahead of work that needs the memory of a model."""
    _latest_session.cache_clear()
    for other in _evictable:
        other.session = None
    if _evictable or external.has_mapped_files():
        external.release_pages()
        trim_heap()


def find_provider(name: str | None) -> str:
    """By its full name, or as in `cuda`."""
    known = {full.lower().removesuffix("executionprovider"): str(full) for full in ort.get_available_providers()}
    if found := known.get((name or CPU).lower().removesuffix("executionprovider")):
        return found
    raise InputError(
        f"--provider {name} is not in this build of onnxruntime, which has {', '.join(known)}. Install one that has it."
    )


def open_session(model: bytes, lean: bool = False, optimise: bool = True) -> Session:
    """A `lean` session gives memory back at once; one with an arena keeps the most that its outputs ever held."""
    options = PLAIN.options()
    options.enable_cpu_mem_arena = not lean
    if not optimise:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return PLAIN.scoring.open(model, options)


def resident_bytes(model: bytes) -> int:
    """The weights that ONNX Runtime keeps after folding constants, before it lays them out for its kernels."""
    with scratch_folder() as folder:
        options = PLAIN.options()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.optimized_model_filepath = str(Path(folder, "folded.onnx"))
        options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "weights")
        options.add_session_config_entry("session.disable_prepacking", "1")
        PLAIN.open(model, options)
        return sum(path.stat().st_size for path in Path(folder).iterdir())


def trace_kernels(
    model: bytes, feed: Feed, runs: int, runtime: Runtime = PLAIN, optimise: bool = True
) -> list[list[Kernel]]:
    """For each run, the kernels in the order in which they ended, as ONNX Runtime's profiler saw them."""
    with scratch_folder() as folder:
        options = runtime.options()
        options.enable_profiling, options.profile_file_prefix = True, str(Path(folder) / "trace")
        if not optimise:  # the graph runs as written, and the weights' shapes stay in the trace
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
            options.add_session_config_entry("session.disable_prepacking", "1")
        return runtime.trace(model, feed, runs, options)


def profiled_kernels(session: Session) -> list[list[Kernel]]:
    """By run. It ends the session's profiling."""
    events = json.loads(Path(session.end_profiling()).read_bytes())
    traces: list[list[Kernel]] = [[]]
    for event in events:
        if event["name"] == "model_run":
            traces.append([])
        elif event["name"].endswith("_kernel_time"):
            name, args = event["name"].removesuffix("_kernel_time"), event["args"]
            traces[-1].append(Kernel(name, args["op_name"], event["dur"] / 1e3, *_shapes(args)))
    return traces[:-1]


def _shapes(args: dict[str, Any]) -> tuple[list[list[int]], list[list[int]]]:
    inputs, outputs = (args.get(f"{side}_type_shape", []) for side in ("input", "output"))
    return [next(iter(item.values())) for item in inputs], [next(iter(item.values())) for item in outputs]


@contextmanager
def as_bad_input(cause: str, remedy: str) -> Iterator[None]:
    """Around the user's own model and samples, an error of ONNX Runtime is theirs to mend."""
    try:
        yield
    except Exception as error:
        if not type(error).__module__.startswith("onnxruntime"):  # its errors share no base class
            raise
        raise InputError(f"{cause}: {first_line(error)}. {remedy}") from error
