"""Running each requested method on a graph, with a progress bar and TensorBoard events."""

from __future__ import annotations

import json
from dataclasses import asdict
from typing import Any

from graphpress.envs.compression import CompressionEnv, Predictor
from graphpress.graph.graph import Costs
from graphpress.graph.tables import Tables
from graphpress.models.policy_file import policy_bytes
from graphpress.models.ppo import PPO
from graphpress.pipeline.request import Request
from graphpress.pipeline.trial import Trial
from graphpress.search.driver import run_search
from graphpress.search.methods import METHODS
from graphpress.util.progress import Progress
from graphpress.util.run_folder import EVENTS, RunFolder


class Searches:
    def __init__(self, request: Request, folder: RunFolder, progress: Progress) -> None:
        self._request, self._folder, self._progress = request, folder, progress
        self._boards: dict[str, Any] = {}
        self._steps = dict.fromkeys(request.search.methods, 0)  # evaluations in earlier rounds

    def environment(self, tables: Tables, aims: Costs, predictor: Predictor | None = None) -> CompressionEnv:
        """Raises NoPlanFits."""
        with self._progress.clock.stage("search"):
            return CompressionEnv(tables, aims, predictor)

    def run(self, env: CompressionEnv, aims: Costs, number: int, seconds: float) -> list[Trial]:
        """A trial from each method that finds a plan. Each starts afresh, with an equal share of `seconds`."""
        if self._request.debug and number == 1:
            self._progress.note(f"{env.graph}\n{env.graph.edges()}\n{env.graph.ndata['features']}")
        methods = self._request.search.methods
        return [trial for method in methods if (trial := self._one(method, env, aims, number, seconds / len(methods)))]

    def _one(self, method: str, env: CompressionEnv, aims: Costs, number: int, seconds: float) -> Trial | None:
        config, pending = self._request.search, list[tuple[int, dict[str, float]]]()
        label = f"search {method}" + (f", round {number}" if number > 1 else "")
        with self._progress.stage("search", max(config.epochs, 1), "plans", label) as bar:
            logged = done = 0

            def listen(evaluations: int, scalars: dict[str, float]) -> None:
                nonlocal logged, done
                bar.set_postfix_str(f"predicted loss {scalars['best/loss']:.4g}", refresh=False)
                bar.update(evaluations - done)
                done, pending[:] = evaluations, [(evaluations, scalars)]
                if not logged or evaluations - logged >= self._request.log_interval:
                    self.log(method, *pending.pop())
                    logged = evaluations

            searcher = METHODS[method](env, config)
            found = run_search(searcher, env, config.epochs, seconds, listen)
        if pending:
            self.log(method, *pending.pop())
        self._steps[method] += found.evaluations
        if found.plan is None:
            return None
        policy = policy_bytes(searcher.policy) if isinstance(searcher, PPO) else None
        return Trial(method, number, env.tables, aims, found.plan, found.evaluations, found.seconds, policy)

    def log(self, method: str, evaluations: int, scalars: dict[str, float]) -> None:
        """Every method has its own folder and the same tags, so that their curves overlay."""
        if self._request.quiet:
            return
        if method not in self._boards:
            from torch.utils.tensorboard import SummaryWriter

            self._boards[method] = SummaryWriter(self._folder.open() / EVENTS / method)
            settings = json.dumps(asdict(self._request), indent=1, default=str)
            self._boards[method].add_text(
                "settings", "    " + settings.replace("\n", "\n    ")
            )  # a Markdown code block
        for tag, value in scalars.items():
            self._boards[method].add_scalar(tag, value, self._steps[method] + evaluations)

    def close(self) -> None:
        for board in self._boards.values():
            board.close()
