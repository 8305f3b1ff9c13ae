"""Reading the user's model and samples, and checking them against each other."""

from __future__ import annotations

import gc
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from graphpress.data.inputs import inputs_of
from graphpress.data.samples import Samples
from graphpress.data.stand_ins import stand_ins
from graphpress.deploy.latency_table import LatencyTable, read_latency_table
from graphpress.deploy.options import Deployment
from graphpress.deploy.sizes import encoded_bytes, original_bytes
from graphpress.errors import InputError
from graphpress.measure.answers import Answer, answers_of
from graphpress.measure.padding import is_close
from graphpress.measure.runtime import Runtime, Session, as_bad_input, find_provider, make_room, open_session
from graphpress.measure.serving import Serving, serving_for
from graphpress.measure.timing import Stopwatches
from graphpress.metrics.choosing import choose_readings
from graphpress.metrics.outputs import describe_outputs
from graphpress.metrics.readings import Readings
from graphpress.network.external import Spill
from graphpress.network.layers import weight_shapes
from graphpress.network.mapped import mapped, without_locations
from graphpress.network.onnx_file import OnnxFile
from graphpress.network.patches import real_tokens
from graphpress.network.short_names import with_short_names
from graphpress.network.simplify import simplify
from graphpress.network.vocabularies import vocabularies
from graphpress.run.services import Run
from graphpress.sources.genai import genai_files
from graphpress.sources.hub_files import hub_files
from graphpress.sources.opening import open_source
from graphpress.sources.source import Source
from graphpress.util.arrays import Feed
from graphpress.util.parallel import cores
from graphpress.workload.continuing import Writer, answered, own_texts
from graphpress.workload.criterion import Criterion, answer_bytes, choose_criterion, refuse_unconfirmed_pixels
from graphpress.workload.full_length import full_length, long_split
from graphpress.workload.leading import Pair, led, refuse_other_serving
from graphpress.workload.model import Model, compressible_layers, open_original, refuse_nan_weights, session_to_time
from graphpress.workload.options import Inputs
from graphpress.workload.padding import trimmable_inputs, with_both_lengths
from graphpress.workload.scorer import Reference, Scorer, is_like, mixed_batches, with_padding
from graphpress.workload.splits import Split, Splits, made_up_splits, make_stopwatches, read_splits
from graphpress.workload.streams import played, without_states
from graphpress.workload.workload import Workload

# Without a floor, validation only chooses among a few plans. It takes this many samples, or more where they are cheap.
VALIDATION_SAMPLES, VALIDATION_MACS = 512, 1e12
SLOW_MACS = 1e11  # of a pass over validation; a quicker one is not worth any shortcut
FEW_SAMPLES = 100
MIN_PROBED, MAX_PROBED = 24, 128  # samples
ENOUGH_TO_FIT, ENOUGH_TO_JUDGE = 512, 256
CHECKED_FEEDS = 3


@dataclass(frozen=True)
class Demands:
    """What a run's goal asks of its workload."""

    refusal_if_large: str = ""  # completes "The model is over 2 GB, ...", where the run cannot take such a model
    has_floor: bool = False  # its bound needs all the validation samples
    announce: Callable[[Model, float, int], object] | None = None  # is told the seconds of a feed, and their number
    for_speed: bool = False  # whether it limits or minimises latency, which skipped padding then counts towards


def load_workload(inputs: Inputs, deployment: Deployment, run: Run, demands: Demands) -> Workload:
    table = read_latency_table(deployment.latency_table) if deployment.latency_table else None
    encoded_bytes(b"", deployment.size_as)  # a missing extra is named now, not after the profile
    source, model, splits, stopwatches = _read(inputs, deployment, table, run, demands)
    for split in filter(None, (splits.calibration, splits.test)):
        if (
            split.samples.scale_guessed and not splits.validation.samples.scale_guessed
        ):  # only validation can confirm it
            refuse_unconfirmed_pixels(split)
    timed_ms, batch = stopwatches.budgeted.original_ms, splits.validation.serving.batch
    feed_seconds = (stopwatches.whole.original_ms / batch * deployment.threads / cores() + 0.15) / 1e3 * 1.15
    samples = splits.validation.samples
    enough = max(samples.feeds_for(VALIDATION_SAMPLES), int(VALIDATION_MACS * batch / (model.macs + 1)))
    wanted = splits.validation.first(len(samples) if demands.has_floor else enough)
    is_slow = model.macs / batch * len(wanted.samples) > SLOW_MACS
    if demands.announce:
        demands.announce(model, feed_seconds, len(wanted.samples))

    def reference() -> tuple[float, list[Answer]]:
        nonlocal feed_seconds
        start, allowance = time.monotonic(), run.clock.allot("reference")
        split = _unpadded(wanted, model.session, _same_numbers) if is_slow and wanted.serving == Serving() else wanted
        answers = split.answers(model.session, run.progress, "reference", "original on validation", allowance)
        feed_seconds = max(feed_seconds, (time.monotonic() - start) / len(answers))  # the machine may be busy
        return timed_ms, answers

    runtime, serving = stopwatches.budgeted.runtime, splits.validation.serving
    run.cache.depend_on(_identity(model.original, model.store), runtime, serving, deployment.timed, run.options.device)
    run.cache.depend_on(splits.calibration.samples.identity, wanted.samples.identity, list(stopwatches.phases))
    cached_ms, answers = run.cache.step("reference", reference)
    run.checkpoints.depend_on(run.cache.lineage, table, deployment)  # files may have been edited
    validation = Reference(splits.validation.first(len(answers)), answers)
    scorer = _scorer(inputs, source, deployment, model, validation, run)
    scorer = replace(scorer, is_slow=is_slow)
    readings = scorer.criterion.readings
    tiny_loss = 1e-4 * readings.main.point_loss
    calibration = _unpadded(splits.calibration, model.session, lambda *pair: readings.loss(*pair) < tiny_loss)
    _check_simplified(model, validation.split, readings)
    length = full_length(model.session, calibration) if inputs.data and not deployment.shape else 0
    long = long_split(validation.split, length) if length else None
    if long and (demands.has_floor or _has_time_for(long, model.feed, feed_seconds, run)):
        answers = long.answers(model.session, run.progress, "reference", "original at full length")
        scorer = replace(scorer, long=Reference(long, answers))
    probed, trained = _set_aside(calibration.samples, validation.split.samples)
    work = Workload(
        model=model,
        deployment=deployment,
        table=table,
        stopwatches=stopwatches.at(cached_ms),
        original_ms=run.checkpoints.step("timing", lambda: timed_ms),
        feed_seconds=feed_seconds,
        has_data=bool(inputs.data),
        calibration=calibration,
        probed=probed,
        trained=trained,
        test=splits.test,
        scorer=scorer,
        full_length=length,
    )
    return _with_held_out(work, run) if demands.has_floor else work


def _read(
    inputs: Inputs, deployment: Deployment, table: LatencyTable | None, run: Run, demands: Demands
) -> tuple[Source, Model, Splits, Stopwatches]:
    path, runtime = inputs.input, Runtime(deployment.threads, find_provider(deployment.provider))
    with run.progress.stage("read", 4, "steps") as bar:
        source = open_source(inputs.model or path, inputs.trust_input)
        if source.decoding:
            refuse_other_serving(deployment)
        bar.update()
        given = read_splits(inputs, source, run.seed, run.progress) if inputs.data else None
        bar.update()
        file, source = _exported(source, given), replace(source, export=None)
        file = file if run.options.ray else mapped(file)  # other machines cannot read this one's files
        if file.large and demands.refusal_if_large:
            raise InputError(f"{path} is over 2 GB, {demands.refusal_if_large}.")
        if file.store:
            gc.collect()  # a torch model refers to itself
        original, spill = file.model.SerializeToString(), Spill(run.folder.unfinished) if file.large else None
        session = open_original(path, original, runtime.scoring, file.large)
        make_room()
        size_bytes, export_folder, store = file.size_bytes, file.folder, spill or file.store
        model_inputs, outputs = inputs_of(file.model), describe_outputs(file.model.graph, source.preprocessing)
        pair = file.parts and Pair.open(path, file.parts, source, inputs.metric, runtime)
        network = simplify(file.model, store or np.asarray)
        del file
        layers, skipped = compressible_layers(path, network)
        if table:
            table.check(weight_shapes(network, layers))
        bar.update()
        writer = Writer(source, session, size_bytes // 4)
        if pair:
            splits = given or made_up_splits(path, source, pair.writer.encoder, vocabularies(network, layers))
            splits = led(splits, model_inputs, pair.writer)
        elif given:
            splits = given.only([item.name for item in model_inputs])
            splits = answered(splits, writer, run.cache, run.progress, _identity(original, store))
        else:
            splits = made_up_splits(path, source, session, vocabularies(network, layers))
            splits = splits if spill else own_texts(splits, writer, run.progress)
        splits = played(splits, model_inputs, session, run.seed)
        outputs = without_states(outputs, splits.validation.samples)
        for split in filter(None, (splits.calibration, splits.test, splits.validation)):
            with split.blamed():  # a wrong shape must not wait for the end of the run
                raw = session.run(None, split.samples.first)
        refuse_nan_weights(path, network, raw)
        network, layers = with_short_names(network, layers)
        samples = splits.calibration.samples
        serving = serving_for(deployment, model_inputs, samples, source.pad_token)
        timed = session_to_time(path, original, session, runtime, bool(spill))
        stopwatches = make_stopwatches(timed, splits.calibration, serving, runtime, deployment.timed)
        if pair:
            stopwatches = pair.timing(stopwatches)
        trimmable = () if pair or stopwatches.phases else trimmable_inputs(session, splits.calibration, serving)
        if trimmable:
            real_counts = demands.for_speed and not table and not deployment.shape
            stopwatches = with_both_lengths(stopwatches, trimmable[0], real_counts)
        if table:
            _check_timed_shape(table, stopwatches, deployment, run)
        bar.update()
    files = hub_files(source) if source.hub else {}
    model = Model(
        name=path.name,
        original=original,
        spill=spill,
        export_folder=export_folder,
        size_bytes=size_bytes,
        exported=source.exported,
        hub_files=files | genai_files(files, model_inputs),
        session=session,
        outputs=outputs,
        network=network,
        layers=layers,
        skipped=skipped,
        feed=stopwatches.whole.feed,
        store=store,
        trimmable=trimmable,
    )
    if deployment.size_as != "file":
        model = replace(model, size_bytes=original_bytes(model.whole(original), size_bytes, deployment.size_as))
    splits = with_padding(splits.served(serving), session, outputs).within_memory(answer_bytes(raw), run.progress)
    return source, model, splits, stopwatches


def _identity(original: bytes, store: Spill | None) -> bytes:
    return without_locations(original) if store else original


def _exported(source: Source, splits: Splits | None) -> OnnxFile:
    if splits:
        return source.onnx(splits.calibration.samples, splits.validation.samples)
    if any(item.dtype is None for item in source.inputs):
        raise InputError("A torch module is exported by running it. Give some samples as its data.")
    return source.onnx(next(stand_ins(source.inputs)))


def _check_timed_shape(table: LatencyTable, stopwatches: Stopwatches, deployment: Deployment, run: Run) -> None:
    if fault := table.other_shape({name: x.shape for name, x in stopwatches.budgeted.feed.items()}):
        if deployment.batch_size or deployment.shape or deployment.timed:
            raise InputError(f"{fault}. Give `graphpress probes` the same flags, and time it again.")
        run.progress.warn(f"{fault}. Latency is predicted for the first; `graphpress probes` takes --data.")


def _scorer(
    inputs: Inputs, source: Source, deployment: Deployment, model: Model, validation: Reference, run: Run
) -> Scorer:
    samples = validation.split.samples
    if not inputs.data:
        run.progress.warn("Without --data, the rounding was guided by made-up inputs, and quality is unmeasured.")
        raw = model.session.run(None, samples.first)
        readings = choose_readings(model.outputs, validation.answers, samples.truth, raw, "regression")
        return Scorer(Criterion(readings), validation)
    asked = inputs.metric or source.task
    criterion = choose_criterion(
        asked, model.outputs, model.session, validation.split, validation.answers, run.progress
    )
    if len(samples.rows) * samples.worth < FEW_SAMPLES:
        run.progress.warn(f"Validation has only {len(samples.rows)} samples, so its figures are rough.")
    if deployment.batch_size or validation.split.serving.batch > 1:
        return Scorer(criterion, validation)
    return Scorer(criterion, validation, mixed_batches(model.session, validation, criterion.readings))


def _with_held_out(work: Workload, run: Run) -> Workload:
    """For a floor on quality: the calibration samples that nothing is fitted to count towards its bound."""
    if len(work.trained) == len(work.calibration.samples) or work.serving.fed_back:  # single frames make no stream
        return work
    split = replace(work.validation, name=work.calibration.name, samples=replace(work.probed, unpadded=False))
    held_out = Reference(split, split.answers(work.model.session, run.progress, "reference", "original on held-out"))
    if not is_like(held_out, work.scorer.reference, work.readings):
        return work
    return replace(work, scorer=replace(work.scorer, held_out=held_out))


def _set_aside(calibration: Samples, validation: Samples) -> tuple[Samples, Samples]:
    """Probes get samples that nothing is fitted to, where there are enough. They also add to a small validation."""
    count, worth = len(calibration.rows), calibration.worth
    lacking = min(count // 4, ENOUGH_TO_JUDGE // worth - len(validation.rows)) * worth
    spare = calibration.feeds_for(min(MAX_PROBED, max(MIN_PROBED, count - ENOUGH_TO_FIT, lacking)))
    probed, rest = calibration.split(spare)
    return probed, rest if len(rest) >= 3 * spare else calibration


def _has_time_for(long: Split, feed: Feed, feed_seconds: float, run: Run) -> bool:
    """For the original's answers, and as long again for a plan's."""
    tokens = 1 if (real := real_tokens(feed)) is None else real.shape[1]
    seconds = 2 * feed_seconds * len(long.samples) * long.samples.real_length / tokens
    if run.clock.allot("reference").seconds(seconds) < seconds:
        run.progress.warn("The time limit left no room to check the result on texts of the model's full length.")
        return False
    return True


def _unpadded(split: Split, original: Session, agree: Callable[[Answer, Answer], bool]) -> Split:
    """Padding takes time and teaches nothing, so it is dropped if the original then gives answers that agree."""
    if split.samples.real_share > 0.9:
        return split
    short = replace(split, samples=replace(split.samples, unpadded=True))
    with suppress(InputError), split.blamed():
        if all(map(agree, *(answers_of(original, some.first(8).samples) for some in (split, short)))):
            return short
    return split


def _same_numbers(first: Answer, second: Answer) -> bool:
    """For where the readings are not chosen yet."""
    pairs = zip(first, second, strict=True)
    return all(isinstance(x, np.ndarray) and x.dtype.kind in "iuf" and is_close(x, y, 1e-4) for x, y in pairs)


def _check_simplified(model: Model, split: Split, readings: Readings) -> None:
    feeds, remedy = split.first(CHECKED_FEEDS).samples, "Export the model again with opset 18 or later."
    originals = answers_of(model.session, feeds, feeds.padded)

    def loss_of(session: Session) -> float:
        return float(np.median(list(map(readings.loss, originals, answers_of(session, feeds, feeds.padded)))))

    with as_bad_input("The model does not run after conversion to opset 18", remedy):
        loss = loss_of(open_session(model.network.to_model().SerializeToString()))
    allowed = max(1e-3, readings.main.point_loss / 10)
    # A model with Q/DQ nodes differs even from itself, as ONNX Runtime's int8 kernels round in their own way.
    if loss > allowed and loss > allowed + 4 * loss_of(open_session(model.original, optimise=False)):
        raise InputError(f"The model gives other answers after conversion to opset 18. {remedy}")
