"""`graphpress probes`: models that time every kernel of every layer, for a device that has only ONNX Runtime."""

from __future__ import annotations

import io
import json
import shlex
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np

from graphpress.errors import InputError
from graphpress.measure.attribution import LAYOUT_SUFFIX, Tagged
from graphpress.measure.latency import TIMED, alternating, edge_values, kernel_of, nbits_plans, timed_setting
from graphpress.measure.statistics import gather_statistics
from graphpress.network.flow import trace_flow
from graphpress.pipeline.mockup import Mockup
from graphpress.pipeline.request import Request
from graphpress.pipeline.workload import load_workload
from graphpress.store.memo import Memo
from graphpress.store.shelf import cache_folder
from graphpress.util.clock import Clock
from graphpress.util.progress import Progress
from graphpress.util.whole_file import whole_file

FORMAT_VERSION = 1
SCRIPT = "time_probes.py"


def write_probes(request: Request, out: Path) -> str:
    """Returns the closing text."""
    if out.exists() and not (out.is_dir() and (request.overwrite or not any(out.iterdir()))):
        raise InputError(f"{out} exists and is no empty folder. Give another --out, or add --overwrite.")
    progress = Progress(Clock(), request.quiet)
    work = load_workload(request, Memo(cache_folder(), progress, request.cache_bytes), progress)
    # The grids must be real: a Relu joins an int8 convolution only where its grid starts at zero.
    flow = trace_flow(work.network, work.layers)
    grids = gather_statistics(work.network, work.layers, flow, [work.feed], [1], with_moments=False).grids
    builder = Mockup(work, grids, work.network, {}).builder
    floats = {index: builder.settings_of(index)[0] for index in range(len(work.layers))}
    wanted = {"float": floats}
    wanted |= {x.name: {index: timed_setting(layer, x) for index, layer in enumerate(work.layers)} for x in TIMED}
    wanted |= {x.name: plan for x, plan in nbits_plans(builder).items() if request.deployment.ort_operators}
    int8, converted = alternating(work.layers, edge_values(builder.flow, work.facts))
    wanted |= {"mixed": floats | dict.fromkeys(int8, TIMED[0])} if converted else {}

    def write(name: str, content: bytes) -> None:
        with whole_file(out / name) as file:
            file.write(content)

    out.mkdir(parents=True, exist_ok=True)
    probes: list[dict[str, Any]] = []
    known: set[tuple[int, str]] = set()
    for name, settings in wanted.items():
        kernels = [kernel_of(layer, settings[index]) for index, layer in enumerate(work.layers)]
        if name == "mixed" or not known.issuperset(enumerate(kernels)):
            known.update(enumerate(kernels))
            tagged = Tagged(builder.draft(settings))
            write(f"{name}.onnx", tagged.model)
            probe = {"file": f"{name}.onnx", "kernels": kernels, "producers": tagged.producers}
            probes.append(probe | {"converted_values": converted * (name == "mixed")})
    np.savez(feed := io.BytesIO(), allow_pickle=False, **work.stopwatch.feed)
    write("inputs.npz", feed.getvalue())
    write(SCRIPT, files("graphpress.deploy").joinpath(SCRIPT).read_bytes())
    kit = {"format_version": FORMAT_VERSION, "weights": work.weight_shapes, "layout_suffix": LAYOUT_SUFFIX.pattern}
    write("probes.json", json.dumps(kit | {"probes": probes}).encode())
    shapes = ", ".join(f"{name} {'x'.join(map(str, x.shape))}" for name, x in work.stopwatch.feed.items())
    return (
        f"Wrote {len(probes)} probe models to {out}, to be timed at {shapes}.\n"
        f"Copy that folder to the device, and run there:\n  python {shlex.quote(Path(out.name, SCRIPT).as_posix())} "
        "--threads N\nThen compress the model with --latency-table timings.json."
    )
