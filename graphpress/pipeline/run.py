"""A whole run, from the request to the files of the run folder."""

from __future__ import annotations

import json
from contextlib import closing
from typing import Any

from graphpress.errors import InputError
from graphpress.graph.json_form import graph_text, looks_like_json
from graphpress.pipeline.graph_run import run_on_graph
from graphpress.pipeline.request import Request
from graphpress.pipeline.result import plan_document, result_document
from graphpress.pipeline.searches import Searches
from graphpress.report.page import report_page
from graphpress.util.clock import Clock
from graphpress.util.parallel import single_threaded_torch
from graphpress.util.progress import Progress
from graphpress.util.run_folder import RunFolder


def run(request: Request, clock: Clock) -> dict[str, Any]:
    """Returns the content of result.json. Its `miss` says why a budget was not met, if one was not."""
    for path in request.files:
        if not path.is_file():
            raise InputError(
                f"{path} {'is a folder, not a file' if path.is_dir() else 'does not exist'}. Check the path."
            )
    folder, progress = RunFolder(request.out, request.overwrite, request.files), Progress(clock, request.quiet)
    with single_threaded_torch(), closing(Searches(request, folder, progress)) as searches:
        if looks_like_json(request.input):
            outcome = run_on_graph(request, searches, progress)
        else:
            from graphpress.pipeline.model_run import run_on_model  # a search on a graph needs no ONNX

            outcome = run_on_model(request, folder, searches, progress)
    folder.write("graph.json", graph_text(outcome.best.graph))
    folder.write("plan.json", json.dumps(plan_document(request, outcome), indent=1) + "\n")
    policy = next((trial.policy for trial in (outcome.best, *outcome.trials) if trial.policy), None)
    if policy and not request.quiet:
        folder.write("policy.npz", policy)
    result = result_document(request, outcome, folder.path, progress)
    folder.write("report.html", report_page(result))
    folder.write("result.json", json.dumps(result, indent=1) + "\n")
    return result
