"""Running each requested method on a graph, with a progress bar, TensorBoard events and a log of episodes."""

from __future__ import annotations

import json
import re
from collections import Counter
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from graphpress.envs.compression import CompressionEnv, Predictor
from graphpress.envs.interface import Environment, Scores, Searcher
from graphpress.errors import BudgetError, GraphpressError, InputError
from graphpress.graph.budgets import miss_text
from graphpress.graph.graph import Costs
from graphpress.graph.tables import Tables
from graphpress.models.policy import Policy
from graphpress.models.policy_file import policy_bytes
from graphpress.pipeline.request import Request
from graphpress.pipeline.trial import Trial
from graphpress.search.driver import Found, Recorder, run_search
from graphpress.search.methods import SearchConfig, find_method
from graphpress.search.rewards import load_reward
from graphpress.util.arrays import Array
from graphpress.util.csv_text import csv_text
from graphpress.util.device import CPU, on_device
from graphpress.util.plugins import is_plugin, plugin_error
from graphpress.util.progress import Progress
from graphpress.util.run_folder import EPISODES, EVENTS, RunFolder

EPISODES_FORMAT_VERSION = 1


class Searches:
    def __init__(self, request: Request, folder: RunFolder, progress: Progress) -> None:
        self._request, self._folder, self._progress = request, folder, progress
        self._methods = {name: find_method(name) for name in request.search.methods}
        self._reward = load_reward(request.search.reward)
        self._boards: dict[str, Any] = {}
        self._header: list[str] = []  # the last one in the log of episodes
        self._steps = Counter[str]()  # evaluations in earlier rounds

    def environment(self, tables: Tables, aims: Costs, predictor: Predictor | None = None) -> CompressionEnv:
        """Raises NoPlanFits."""
        if self._request.search.reward == "accuracy-guaranteed" and "macs" not in tables.graph.costs:
            raise InputError("--reward accuracy-guaranteed needs 'macs' in every option. Add it, or drop the flag.")
        with self._progress.clock.stage("search"):
            return CompressionEnv(tables, aims, predictor, self._reward)

    def run(self, env: CompressionEnv, aims: Costs, number: int, seconds: float) -> list[Trial]:
        """A trial from each method that finds a plan, best first. Each starts afresh, with its share of `seconds`."""
        if self._request.debug and number == 1:
            with on_device(CPU):
                self._progress.note(f"{env.graph}\n{env.graph.edges()}\n{env.graph.ndata['features']}")
        config, ended = replace(self._request.search, seconds=seconds / len(self._methods)), []
        for method in self._methods:
            label = f"search {method}" + (f", round {number}" if number > 1 else "")
            searcher, found = self.search(method, env, config, method, label, self._recorder(env, method, number))
            if found.plan is not None:
                policy = getattr(searcher, "policy", None)
                weights = policy_bytes(policy) if isinstance(policy, Policy) else None
                trial = Trial(method, number, env.tables, aims, found.plan, found.evaluations, found.seconds, weights)
                ended.append((found, replace(trial, curve=tuple(found.curve))))
        ended.sort(key=lambda pair: (not pair[0].fits, pair[0].loss))
        if number == 1 and ended and not ended[0][0].fits:
            raise BudgetError(
                f"--reward {config.reward} searches without masks, and no episode met the budgets: "
                f"{miss_text(ended[0][1].costs, aims, env.tables.original(), 'predicted')}, or drop --reward."
            )
        return [trial for found, trial in ended if found.fits]

    def search(
        self,
        method: str,
        env: Environment,
        config: SearchConfig,
        name: str,
        label: str = "",
        recorder: Recorder | None = None,
    ) -> tuple[Searcher, Found]:
        """One search, logged under `name`."""
        pending = list[tuple[int, dict[str, float]]]()
        with on_device(CPU), self._progress.stage("search", max(config.epochs, 1), "plans", label or name) as bar:
            logged = done = 0

            def listen(evaluations: int, scalars: dict[str, float]) -> None:
                nonlocal logged, done
                bar.set_postfix_str(_best_text(scalars), refresh=False)
                bar.update(evaluations - done)
                done, pending[:] = evaluations, [(evaluations, scalars)]
                if not logged or evaluations - logged >= self._request.log_interval:
                    self.log(name, *pending.pop())
                    logged = evaluations

            try:
                searcher = self._methods[method](env, config)
                found = run_search(searcher, env, config.epochs, config.seconds, listen, recorder, self._progress.clock)
            except Exception as error:
                if is_plugin(method) and not isinstance(error, GraphpressError):
                    raise plugin_error(method, error) from error
                raise
        if pending:
            self.log(name, *pending.pop())
        self._steps[name] += found.evaluations
        for remark in getattr(searcher, "remarks", ()):
            if remark not in self._progress.warnings:
                self._progress.warn(remark)
        return searcher, found

    def _recorder(self, env: CompressionEnv, method: str, number: int) -> Recorder:
        nodes, episodes = env.tables.graph.nodes, 0
        menus = [[option.name for option in node.options] for node in nodes]

        def record(plans: Array, scores: Scores) -> None:
            nonlocal episodes
            path, figures = self._folder.open() / EPISODES, np.column_stack([*scores.figures.values()]).tolist()
            header = ["format_version", "method", "round", "episode", "fits", *scores.figures, *(n.id for n in nodes)]
            rows: list[list[Any]] = [] if header == self._header else [header]  # a later round may have more nodes
            self._header = header
            for plan, fits, numbers in zip(plans, np.broadcast_to(scores.fits, len(plans)), figures, strict=True):
                episodes += 1
                settings = map(list.__getitem__, menus, plan.tolist())
                rows.append([EPISODES_FORMAT_VERSION, method, number, episodes, int(fits), *numbers, *settings])
            with path.open("a", encoding="utf-8", newline="") as file:
                file.write(csv_text(rows))

        return record

    def log(self, name: str, evaluations: int, scalars: dict[str, float]) -> None:
        """Every search has its own folder and the same tags, so that their curves overlay."""
        if self._request.quiet:
            return
        if name not in self._boards:
            from torch.utils.tensorboard import SummaryWriter

            if self._request.search.seeds:  # a comparison has too many searches to keep a file open for each
                self.close()
            self._boards[name] = SummaryWriter(self._folder.open() / EVENTS / re.sub(r"[^\w.-]", "_", name))
            settings = json.dumps(asdict(self._request), indent=1, default=str)
            self._boards[name].add_text("settings", "    " + settings.replace("\n", "\n    "))  # a Markdown code block
        for tag, value in scalars.items():
            self._boards[name].add_scalar(tag, value, self._steps[name] + evaluations)

    def close(self) -> None:
        while self._boards:
            self._boards.popitem()[1].close()


def _best_text(scalars: dict[str, float]) -> str:
    if "best/cycles" not in scalars:
        return f"predicted loss {scalars['best/loss']:.4g}"
    return f"{scalars['best/cycles']:.0f} cycles" if scalars["best/fits"] else "dead ends only"
