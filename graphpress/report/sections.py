"""The sentences and tables of a run, from the content of result.json. The terminal and the page share them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from graphpress.deploy.sizes import ORIGINAL_SAMPLE_BYTES
from graphpress.graph.budgets import NAMES, cost_text
from graphpress.graph.graph import COSTS, MEMORY, WIDTH
from graphpress.util.aggregates import PROVEN

Result = dict[str, Any]
BETTER = {"bytes": ("smaller", "larger"), "latency_ms": ("faster", "slower"), "macs": ("fewer", "more")}
BETTER |= {MEMORY: ("less memory", "more memory")}
PHASES = {"prompt": "latency of the prompt", "token": "latency per token"}
PHASES |= {"full": "latency with padding computed", "real": "latency with padding skipped"}
ORIGINS = {"none": "The search changed nothing.", "replay": "Rebuilt from a plan, without a search."}
UNMEASURED = ["quality", "", "unmeasured", "", "", "no samples were run"]


@dataclass(frozen=True)
class Table:
    title: str
    rows: list[list[str]]  # the first is the header


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def change_text(cost: str, before: float, after: float) -> str:
    if not before or not after or abs(after / before - 1) < 0.005:
        return f"same {NAMES[cost]}" if bool(before) == bool(after) else f"{NAMES[cost]} {cost_text(cost, after)}"
    word = BETTER.get(cost, (f"less {cost}", f"more {cost}"))[after > before]
    return f"{max(before / after, after / before):.2f}x {word}{' MACs' if cost == 'macs' else ''}"


def plotted_costs(result: Result) -> list[str]:
    return [key for key in ("bytes", "latency_ms") if key in result["costs"]] or list(result["costs"])


def is_steady(timed: Result) -> bool:
    return bool(not timed.get("timing") or timed["timing"]["steady"])


def gains_text(result: Result) -> str:
    keys = [key for key in result["costs"] if key != "macs" or key in result["budgets"]]
    keys = [key for key in keys if key != "latency_ms" or is_steady(result)]
    *others, last = [change_text(key, result["original"][key], result["costs"][key]) for key in keys] or ["a plan"]
    return f"{', '.join(others)}{' and ' if others else ''}{last} ({overall_source(result)})"


def verdict_details(result: Result) -> str:
    origin = ORIGINS.get(result["method"], f"Found by {result['method']}.")
    if (tuning := result["finetuning"]) and tuning["kept"]:
        losses = f"{tuning['loss_before']:.3g} to {tuning['loss_after']:.3g}"
        origin += f" Fine-tuning for {tuning['epochs']:.3g} epochs took the loss on validation from {losses}."
    if factor := result["logit_factor"]:
        origin += f" Its logits are scaled by {factor:g}, as it would otherwise be too sure of itself."
    if quality := result["test"] or result["validation"]:
        chose = ", which also chose the plan" if result["method"] != "replay" else ""
        split = "test" if result["test"] else f"validation{chose}; --test gives an independent figure"
        return f"{origin} Drop: {quality['drop']['value']:.2f} {quality['drop_name']}, measured on {split}."
    if result["source"] == "measured":
        return f"{origin} Quality is unmeasured, as there were no samples: check the model before use, or give --data."
    origin = f"{origin} {gap_text(result)}".strip()
    return f"{origin} The input is a JSON graph, so no model was built and nothing was measured."


def gap_text(result: Result) -> str:
    if not (bound := result.get("bound")) or bound["gap"] is None:
        return ""
    where = " for its round's graph and aims" if result["source"] == "measured" else ""
    if bound["gap"] <= PROVEN:
        return f"No plan has a lower predicted loss{where}."
    most = "" if bound["reached"] else "at most "
    return f"The plan's predicted loss is {most}{bound['gap']:.2%} above the optimum{where}."


def cost_source(result: Result, cost: str) -> str:
    deployment, device = result["deployment"], result["device"]
    shapes = [*dict.fromkeys("x".join(map(str, shape)) for shape in (result["timed_shapes"] or {}).values())]
    at = f", at {' and '.join(shapes[:2])}" if shapes else ""
    if "full" in result["phases"]:
        at += " with padding skipped"
    if cost == "latency_ms" and device:
        return f"predicted for {device['name']}, on {counted(device['threads'], 'thread')}{at}"
    if cost == "latency_ms" and not is_steady(result):
        return "a guess: timings were unsteady, as the machine was busy"
    if cost == "latency_ms" and at:
        provider = f" with {deployment['provider']}" if "provider" in deployment else ""
        spread = f", to within {result['timing']['spread']:.1%}" if result.get("timing") else ""
        return f"measured on {counted(result['threads'], 'thread')}{provider}{at}{spread}"
    if cost == "bytes" and "size_as" in deployment:
        sampled = ", the original on a sample" if result["original"][cost] > ORIGINAL_SAMPLE_BYTES / 2 else ""
        return f"measured under {deployment['size_as']}{sampled}; the file has {cost_text(cost, result['file_bytes'])}"
    return str(result["source"])


def overall_source(result: Result) -> str:
    """Of all costs together."""
    device = result["device"]
    if not is_steady(result):
        return "measured, but for the latency, as the machine was busy"
    return f"measured, but latency predicted for {device['name']}" if device else str(result["source"])


def needs_text(result: Result) -> str:
    opsets = ", ".join(f"{domain} {version}" for domain, version in result["needs"]["opsets"].items())
    opsets, level = opsets.removeprefix("ai.onnx "), result["needs"]["optimisation"]
    runtime = f" (ONNX Runtime {release} or later)" if (release := result["needs"].get("onnxruntime")) else ""
    return f"The file needs opset {opsets}{runtime} and, for its speed, graph optimisation level {level!r}."


def loss_source(result: Result) -> str:
    """Of `loss_of`."""
    return "measured on validation" if result["validation"] else "predicted"


def loss_of(trial: Result) -> float:
    measured = (trial["measured"] or {}).get("loss")
    return float(trial["predicted"]["loss"] if measured is None else measured)


def layers_table(result: Result) -> Table:
    costs = [key for key in result["costs"] if key in ("bytes", "latency_ms") or key not in COSTS]
    rows = [["layer", "op", "setting", *(NAMES[key] for key in costs), "loss"]]
    for layer in result["layers"]:
        moves = [
            f"{cost_text(key, layer['original'][key])} -> {cost_text(key, layer['predicted'][key])}" for key in costs
        ]
        if layer["op"] == WIDTH:
            moves = [f"of {layer['shape'][0]}" if layer["shape"] and not n else "" for n in range(len(costs))]
        rows.append([layer["id"], layer["op"], layer["setting"], *moves, f"{layer['predicted']['loss']:.2g}"])
    return Table("Setting per layer (figures predicted from the profile)", rows)


def skipped_table(result: Result) -> Table:
    sized = ((item, cost_text("bytes", item["size_bytes"]) if item["size_bytes"] else "") for item in result["skipped"])
    rows = [[item["name"], size, item["reason"]] for item, size in sized]
    rows += [[layer["id"], "", f"float compute only: {layer['note']}"] for layer in result["layers"] if layer["note"]]
    return Table("Left alone", [["name", "size", "reason"], *rows])


def front_table(result: Result) -> Table:
    loss = "validation loss" if result["validation"] else "predicted loss"
    rows = [["file", "size", "latency", loss, "validation drop", "test loss", "test drop"]]
    for model in result["front"]:
        measured, test = model["measured"], model["test"]
        costs = [
            f"{cost_text(k, measured[k])}, {change_text(k, result['original'][k], measured[k])}"
            for k in ("bytes", "latency_ms")
        ]
        drop = "-" if measured["drop"] is None else f"{measured['drop']:.2f}"
        on_test = [f"{test['loss']['value']:.3g}", f"{test['drop']['value']:.2f}"] if test else ["-", "-"]
        rows.append([model["file"], *costs, f"{loss_of(model):.3g}", drop, *on_test])
    measured_part = f"{'' if result['validation'] else 'costs '}{overall_source(result)}"
    return Table(f"Models along the front ({measured_part}; the budgets do not bind these)", rows)


def _reward_text(trial: Result) -> str:
    return f"{trial['curve'][-1][-1]:.5g}" if trial["curve"] else "-"


def methods_table(result: Result) -> Table:
    costs, source = list(result["costs"]), result["source"]
    reward = ["predicted reward"] if result["reward"] else []
    rows = [["method", *reward, "loss", *(NAMES[key] for key in costs), "plans scored", "seconds", ""]]
    for method, trial in result["methods"].items() if len(result["methods"]) > 1 else ():
        if trial is None:
            rows.append([method, *["-"] * (len(rows[0]) - 2), "no plan fits"])
            continue
        remark = "misses a budget" if not trial["fits"] else "kept" if method == result["method"] else ""
        figures = [f"{loss_of(trial):.5g}", *(cost_text(key, trial[source][key]) for key in costs)]
        figures = [_reward_text(trial), *figures] if reward else figures
        rows.append([method, *figures, str(trial["evaluations"]), f"{trial['seconds']:.1f}", remark])
    sources = f"costs {overall_source(result)}, loss {loss_source(result)}" if source == "measured" else source
    return Table(f"Each method's best plan ({sources})", rows)


def _cost_rows(result: Result, before_name: str, after_name: str) -> list[list[str]]:
    rows = [["", before_name, after_name, "change or 95% interval", "budget", "source"]]
    for key, amount in result["costs"].items():
        before, budget = result["original"][key], result["budgets"].get(key)
        figures = [cost_text(key, before), cost_text(key, amount), change_text(key, before, amount)]
        rows.append([NAMES[key], *figures, "" if budget is None else cost_text(key, budget), cost_source(result, key)])
    for phase, times in result["phases"].items():
        figures = [cost_text("latency_ms", ms) for ms in times.values()]
        rows.append([PHASES[phase], *figures, change_text("latency_ms", *times.values()), "", "measured once more"])
    return rows


def summary_table(result: Result) -> Table:
    rows = _cost_rows(result, "original", "closest plan" if result["miss"] else "result")
    if result["reward"]:
        rows.append(["reward", "", _reward_text(result["kept"]), "", "", "predicted"])
    if not result["validation"]:
        rows += [[result["loss_name"], "", f"{result['predicted_loss']:.5g}", "", "", "predicted"], UNMEASURED]
    for split in ("validation", "test"):
        if quality := result[split]:
            limit = result["max_drop"] if split == "validation" else None
            rows += _quality_rows(quality, limit, f"measured on {split}, {quality['samples']} samples")
    return Table("Original and result", rows)


def files_table(result: Result) -> Table:
    """Of `graphpress measure`."""
    rows, quality = _cost_rows(result, "first", "second"), result["quality"]
    rows += (
        _quality_rows(quality, result["max_drop"], f"measured on {quality['samples']} samples")
        if quality
        else [UNMEASURED]
    )
    return Table(" and ".join(result["files"]), rows)


def _quality_rows(quality: Result, max_drop: float | None, source: str) -> list[list[str]]:
    def row(name: str, before: str, key: str, form: str, budget: str = "") -> list[str]:
        value, low, high = (format(quality[key][part], form) for part in ("value", "low", "high"))
        return [name, before, value, f"{low} to {high}", budget, source]

    if quality["batch_size"]:
        source += f", in batches of {quality['batch_size']}"
    rows, limit = [], "" if max_drop is None else f"{max_drop:g}"
    if quality["accuracy"]:
        name, kept = ("exact match", "span") if quality["metric"] == "spans" else ("accuracy", "top-1 answer")
        rows.append(row(f"{name}, %", f"{quality['original_accuracy']['value']:.2f}", "accuracy", ".2f"))
        rows += [row(f"same {kept}, %", "", "agreement", ".2f")] if quality["agreement"] else []
    if quality["perplexity"]:
        rows.append(row("perplexity", f"{quality['original_perplexity']['value']:.2f}", "perplexity", ".2f"))
    for figure in quality.get("task", ()):
        before, after = "" if figure["original"] is None else f"{figure['original']:.2f}", figure["result"]
        rows.append(
            [figure["name"], before, f"{after['value']:.2f}", f"{after['low']:.2f} to {after['high']:.2f}", "", source]
        )
    for reading in quality["readings"] or [quality]:
        name, drop = f"drop, {reading['drop_name'].replace('per cent', '%')}", reading["drop"]
        rows.append([name, "", f"{drop['value']:.2f}", f"{drop['low']:.2f} to {drop['high']:.2f}", limit, source])
    if max_drop is not None:
        rows.append(["drop on unseen samples, at most", "", f"{quality['bound']['high']:.2f}", "", limit, "estimated"])
    rows.append(row(quality["loss_name"], "", "loss", ".3g"))
    if long := quality.get("full_length"):
        value, low, high = (f"{long['loss'][part]:.3g}" for part in ("value", "low", "high"))
        joined = f"measured on {long['samples']} texts joined from the samples"
        rows.append([f"the same at {long['tokens']} tokens", "", value, f"{low} to {high}", "", joined])
    for other in quality.get("other_sizes", ()):
        loss, resized = other["loss"], f"measured on {other['samples']} samples brought to that size"
        figures = [f"{loss['value']:.3g}", f"{loss['low']:.3g} to {loss['high']:.3g}"] if loss else ["fails", ""]
        rows.append([f"the same at {other['size']}", "", *figures, "", resized])
    return rows
