"""From a plan to its model. Plans that are refitted are slow to build, so each is built once and kept on disk."""

from __future__ import annotations

import hashlib
import tempfile
from dataclasses import dataclass
from pathlib import Path

from graphpress.building.finetuning import finetune
from graphpress.building.options import FinetuningOptions
from graphpress.building.reconstruction import Fitted, assemble, refit_layers
from graphpress.building.temperature import with_temperature
from graphpress.gradients.distilling import DistillationConfig
from graphpress.gradients.student import Untrainable
from graphpress.measure.runtime import make_room
from graphpress.measure.serving import Serving
from graphpress.profiling.profile import Profile
from graphpress.run.services import Run
from graphpress.util.arrays import Array
from graphpress.util.device import on_device
from graphpress.workload.workload import Workload

FITTING_PASSES = 4  # what a build that refits costs, in passes of the original over its samples


@dataclass(frozen=True)
class Finetuned:
    model: bytes
    epochs: float  # that there was time for


class Builder:
    def __init__(self, work: Workload, profile: Profile, options: FinetuningOptions, run: Run, budgeted: bool) -> None:
        """Under budgets, even a plan that changes no layer gets the exact rewrites, as the graph counts on them."""
        self.work, self.profile, self.options, self._run = work, profile, options, run
        rewriter = profile.rewriter
        self._rewrites = budgeted and bool(rewriter.fused or rewriter.one_token.positions or work.model.trimmable)
        fitting, seconds = profile.findings.fitting, FITTING_PASSES * work.calibration_feed_seconds
        allowance = run.clock.allot("refits", "rounds")
        feeds = allowance.part("refit").count(seconds, len(fitting), fitting.feeds_for(16))
        self._fitting, self._trial_s = fitting.split(feeds)[0], allowance.part("trial fine-tuning").left_s
        self._folder = tempfile.TemporaryDirectory(prefix="graphpress-")
        self._refitted: dict[bytes, Fitted] = {}  # for fine-tuning to start from

    def close(self) -> None:
        self._folder.cleanup()
        make_room()  # the last plan's session would outlive the run

    def _path(self, plan: Array) -> Path:
        return Path(self._folder.name, hashlib.sha256(plan.tobytes()).hexdigest())

    def forget(self, plan: Array) -> None:
        self._path(plan).unlink(missing_ok=True)

    def build(self, plan: Array, checkpoint: bool = True) -> bytes:
        rewriter, settings, run = self.profile.rewriter_for(plan), self.profile.settings(plan), self._run
        restructures = self.profile.restructures(plan)
        unchanged = all(setting.precision == rewriter.original(index) for index, setting in settings.items())
        if unchanged and not restructures and not self._rewrites and not rewriter.last_edit:
            return self.work.model.original
        if not restructures and not self.options.trial_finetune_epochs:
            with run.clock.stage("build"):
                return rewriter.build({index: setting.precision for index, setting in settings.items()})
        if not self._path(plan).exists():
            with on_device(run.options.device):  # a search may ask, which itself stays on the CPU
                if checkpoint:
                    model = run.checkpoints.leaf("build", lambda: self._refit(plan, True), plan.tobytes())
                else:
                    model = self._refit(plan, False)
            self._path(plan).write_bytes(model)
        return self._path(plan).read_bytes()

    def _refit(self, plan: Array, remember: bool) -> bytes:
        work, profile, settings = self.work, self.profile, self.profile.settings(plan)
        epochs = self.options.trial_finetune_epochs
        if epochs and (tuned := self.finetune(plan, epochs, self._trial_s)):
            return tuned.model
        with self._run.progress.stage("build", len(work.model.layers), "layers", "refit and build") as bar:
            fitted = refit_layers(work, profile, plan, settings, self._fitting, bar.update)
            if remember and self.options.finetune_epochs:
                self._refitted[plan.tobytes()] = fitted
            return with_temperature(work, assemble(fitted, settings, self._fitting, profile.rewriter_for(plan)))

    def finetune(self, plan: Array, epochs: float, seconds: float) -> Finetuned | None:
        """None, with a warning, for a model that cannot be trained."""
        work, progress, done = self.work, self._run.progress, 0.0
        with progress.stage("finetune", 100, "per cent", "fine-tune") as bar:

            def tick(more: float) -> None:
                nonlocal done
                done += more
                bar.update(min(int(100 * done / epochs), 100) - bar.n)

            config = DistillationConfig(
                teacher=work.model.session,
                samples=work.trained if work.scorer.held_out else work.calibration.samples,
                serving=Serving(pad_token=work.serving.pad_token, axes=work.serving.axes),
                readings=work.readings,
                temperature=self.profile.findings.prober.temperature,
                seed=self._run.seed,
                epochs=epochs,
                seconds=seconds,
                tick=tick,
                warn=progress.warn,
            )
            try:
                model = finetune(work, self.profile, plan, self._fitting, config, self._refitted.get(plan.tobytes()))
            except Untrainable as error:
                progress.warn(f"The model could not be fine-tuned, as {error}.")
                return None
        return Finetuned(model, done)
