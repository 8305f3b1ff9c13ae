"""KL divergence against bits per weight: with rates, with whole bit widths alone, and by ONNX Runtime's quantisers.

python benchmarks/rates.py NAME --input model.onnx --data calib.npz --val val.npz   puts NAME's rows in docs/rates.json
python benchmarks/rates.py                                                          plots them, as docs/rates.png

graphpress's plans compute in int8 throughout. Each is the one that the profile prices lowest near its size, with no
round of correction, so nothing is chosen on the samples that it is measured on.
"""

import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
from profiled import profiled

from graphpress.envs.pricing import cheapest_plans
from graphpress.graph.tables import COLUMNS, LOSS, Tables
from graphpress.profiling.profile import Profile
from graphpress.quantization.formats.interface import Precision
from graphpress.quantization.formats.per_channel import PerChannel
from graphpress.quantization.plain_int8 import plain_int8, recipe_for
from graphpress.util.ort_import import quantization_tools
from graphpress.util.parallel import single_threaded_torch
from graphpress.workload.workload import Workload

ROWS = Path(__file__).resolve().parent.parent / "docs" / "rates.json"
SAMPLES, CALIBRATION_SAMPLES = 256, 128
BITS = {"rates": (4, 2.7, 2, 1.6), "whole bit widths": (4, 3.2, 2.5)}


def is_quick(precision: Precision, is_table: bool) -> bool:
    return precision.quantized and not precision.unsigned and (is_table or precision.compute != "float")


def our_files(work: Workload, profile: Profile, method: str) -> Iterator[bytes]:
    menus = []
    for layer, choices in zip(work.model.layers, profile.choices, strict=True):
        precisions = dict(enumerate(choice.setting.precision for choice in choices))
        allowed = {n: x for n, x in precisions.items() if method == "rates" or x.format == PerChannel()}
        menus.append([n for n, x in allowed.items() if is_quick(x, layer.kind not in ("conv", "dense"))])
    profile = profile.restricted(menus)
    tables, prices = Tables(profile.graph), np.geomspace(1e-13, 1e-3, 600)
    weights = np.zeros((len(prices), len(tables.fixed)))
    weights[:, LOSS], weights[:, COLUMNS["bytes"]] = 1, prices
    plans = cheapest_plans(tables, weights)
    bits = 8 * tables.totals(plans)[:, COLUMNS["bytes"]] / work.model.weight_count
    for plan in plans[np.unique([np.abs(bits - wanted).argmin() for wanted in BITS[method]])]:
        yield profile.rewriter.build({index: x.precision for index, x in profile.settings(plan).items()})


def four_bits(work: Workload, feeds: Iterator[dict]) -> bytes:
    """In blocks of 32 for transformers. That quantiser leaves convolutions alone, so they get static 4-bit weights."""
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer  # needs onnx-ir

    model, tools = onnx.load_from_string(work.model.whole(work.model.original)), quantization_tools()
    if recipe_for(work.model.network) == "dynamic":
        quantizer = MatMulNBitsQuantizer(model, 4, 32, accuracy_level=4, op_types_to_quantize=("MatMul", "Gather"))
        quantizer.process()
        return quantizer.model.model.SerializeToString()
    with tempfile.TemporaryDirectory() as folder:
        types = {"activation_type": tools.QuantType.QUInt8, "weight_type": tools.QuantType.QInt4}
        reader, path = SimpleNamespace(get_next=lambda: next(feeds, None)), Path(folder, "model.onnx")
        tools.quantize_static(model, path, reader, per_channel=True, **types)
        return path.read_bytes()


def measure(name: str, words: list[str]) -> None:
    rows = []
    with profiled([*words, "--techniques", "precision", "--max-size", "0.5", "--quiet"]) as (_, work, profile, _):
        samples, fed = work.validation.first(SAMPLES).samples, work.trained.split(CALIBRATION_SAMPLES)[0]

        def add(method: str, model: bytes) -> None:
            loss = work.validation_loss(work.serving.answers(work.open(model), samples))
            bits = 8 * len(model) / work.model.weight_count
            rows.append({"method": method, "bits": round(bits, 3), "kl": float(f"{loss:.3g}")})
            print(rows[-1], flush=True)

        for method in BITS:
            for model in our_files(work, profile, method):
                add(method, model)
        add(
            "ONNX Runtime, INT8",
            plain_int8(work.model.whole(work.model.original), recipe_for(work.model.network), iter(fed)),
        )
        add("ONNX Runtime, 4 bits", four_bits(work, iter(fed)))
    known = json.loads(ROWS.read_text(encoding="utf-8")) if ROWS.exists() else {}
    ROWS.write_text(json.dumps(known | {name: rows}, indent=1) + "\n", encoding="utf-8")


def plot() -> None:
    from matplotlib.figure import Figure

    models = json.loads(ROWS.read_text(encoding="utf-8"))
    figure = Figure((3.6 * len(models), 3.4), layout="constrained")
    for axes, (name, rows) in zip(figure.subplots(1, len(models), squeeze=False)[0], models.items(), strict=True):
        for method, marker in zip(dict.fromkeys(row["method"] for row in rows), "os^D", strict=True):
            points = sorted((row["bits"], row["kl"]) for row in rows if row["method"] == method)
            axes.semilogy(*zip(*points, strict=True), marker=marker, label=method)
        axes.set(title=name, xlabel="bits of the file per weight", xlim=(0, None))
        axes.grid(alpha=0.3)
    figure.axes[0].set_ylabel("KL divergence, nats")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(ROWS.with_suffix(".png"), dpi=110)


if __name__ == "__main__":
    if sys.argv[1:]:
        with single_threaded_torch():
            measure(sys.argv[1], sys.argv[2:])
    else:
        plot()
