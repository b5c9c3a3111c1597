"""One rank's part in `train`: find the checkpoint, check the corpus, build the run, and fit it."""

import logging
import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, replace
from typing import TYPE_CHECKING

import torch

from tts_trainer.build import parse
from tts_trainer.config.settings import TrainConfig
from tts_trainer.contract import Objective
from tts_trainer.data.corpus import Corpus, prepare_corpus
from tts_trainer.data.plan import StepPlan
from tts_trainer.data.workers import worker_budget
from tts_trainer.engine.averaging import WeightAverage
from tts_trainer.engine.checkpoints import Checkpoints, Latest
from tts_trainer.engine.cluster import Placement
from tts_trainer.engine.compiling import compiled
from tts_trainer.engine.fit import fit
from tts_trainer.engine.group import Group, join_group
from tts_trainer.engine.hardware import Precision, best_precision, node_devices, require_usable, tuned_torch
from tts_trainer.engine.initial_weights import load_initial_weights
from tts_trainer.engine.kernel_choice import chosen_kernels
from tts_trainer.engine.memory import host_memory_reused
from tts_trainer.engine.optimizers import build_optimizers
from tts_trainer.engine.rehearsal import rehearse
from tts_trainer.engine.replicas import Replicas
from tts_trainer.engine.resume import reconcile, settle, way_forward
from tts_trainer.engine.run import Run
from tts_trainer.engine.run_folder import RunFolder
from tts_trainer.engine.sizing import fit_shard_seconds
from tts_trainer.engine.status import Heartbeat
from tts_trainer.engine.stepper import Stepper
from tts_trainer.engine.summary import log_start
from tts_trainer.engine.timeline import Timeline
from tts_trainer.errors import ConfigError, DataError, UserError
from tts_trainer.published import open_voice
from tts_trainer.tasks.inheritance import inherit, inherited_tables
from tts_trainer.tasks.setup import build_objective, describe_voice, input_limits
from tts_trainer.voice_files import VoiceDescription

if TYPE_CHECKING:
    from lightning.pytorch import Callback

logger = logging.getLogger(__name__)


def train_rank(
    config: TrainConfig,
    placement: Placement,
    heartbeat: Heartbeat,
    deadline: float | None,
    callbacks: Sequence["Callback"] = (),
) -> None:
    on_node = node_devices(config.trainer, placement)
    devices = on_node if config.trainer.strategy == "dp" else [on_node[placement.local_rank]]
    for device in devices:
        require_usable(device)
    with ExitStack() as stack:
        stack.enter_context(tuned_torch(devices, placement.local_ranks, config.trainer.deterministic))
        with heartbeat.while_alive():  # a first check of the corpus may take hours, so it precedes the rendezvous
            run, latest = _prepare(config, placement, devices, best_precision(on_node), heartbeat)
            run.stepper.group = stack.enter_context(join_group(placement, devices[0], config.trainer.stall_seconds))
            _require_same_start(run)
            if devices[0].type == "cpu":
                stack.enter_context(host_memory_reused())
                stack.enter_context(chosen_kernels(config.trainer.cpu_kernels, run.stepper.replicas.primary))
            if run.config.batch.seconds == "auto":
                run.config.batch.seconds = fit_shard_seconds(run, placement.local_ranks)
                run.plan = _plan(run.config, run.corpus)
            run.group.on_leader(lambda: _open_folder(run, latest))
            workers = worker_budget(
                config.data.workers,
                local_ranks=placement.local_ranks,
                corpus=run.corpus,
                shard_seconds=float(run.config.batch.seconds),
                shards_per_rank=math.ceil(int(run.config.batch.shards) / placement.ranks),
            )
            if run.step < config.trainer.max_steps:
                log_start(run, workers)
        if config.trainer.compile:
            stack.enter_context(compiled(run.stepper.replicas.objectives, heartbeat))
        if run.step == 0 and config.trainer.rehearse:
            rehearse(run)
        fit(run, workers, deadline, callbacks)


def _prepare(
    config: TrainConfig, placement: Placement, devices: list[torch.device], precision: str, heartbeat: Heartbeat
) -> tuple[Run, Latest]:
    folder = RunFolder(config.run_path)
    checkpoints = Checkpoints(folder.checkpoints)
    latest = checkpoints.latest()
    stored, latest.contents = latest.contents, {}
    config = settle(config, stored.get("config"), placement.ranks * len(devices), precision)
    initial, base = None, None
    if stored:
        base = parse(VoiceDescription, stored["voice"])
        config = replace(config, init_from=stored["config"]["init_from"])
        if config.init_from and stored["config"]["size"] is None:  # it inherited; from another family it would not have
            config = inherit(config, base)
        reconcile(config, stored["config"])
    else:
        folder.require_unused()
        if config.init_from:
            initial = open_voice(config.init_from, for_training=True)
            config = inherit(config, base := initial.description)
            if base.family == config.family:
                logger.warning(
                    "init_from decides the model, the audio settings and the front end, whatever the config says."
                )
        if config.init_sample_rate and (base is None or base.family != config.family):
            raise ConfigError("init_sample_rate needs a whole voice in init_from. Else set audio.sample_rate.")

    limits, report_dir = input_limits(config), folder.path if placement.rank == 0 and not stored else None
    corpus = prepare_corpus(config.data, config.text, limits, **inherited_tables(base, limits), report_dir=report_dir)
    if stored and stored["corpus"] != corpus.fingerprint:
        raise DataError(
            "The corpus has changed since this run began: its clips, transcripts, speakers or validation split differ. "
            + way_forward(config, "it")
        )
    description = describe_voice(config, corpus)
    objective = build_objective(config, description)
    fresh = (
        load_initial_weights(objective, initial.weights, str(config.init_from)) if initial else stored.get("fresh", [])
    )
    objective.note_fresh(fresh)

    run = Run(
        config,
        folder,
        checkpoints,
        corpus,
        _plan(config, corpus),
        description,
        _stepper(config, objective, corpus, devices),
        heartbeat,
        fresh,
    )
    if stored:
        run.load_state_dict(stored)
        heartbeat.beat(saved_step=run.step)
    return run, latest


def _plan(config: TrainConfig, corpus: Corpus) -> StepPlan:
    """Until `auto` has been measured, each clip has a shard of its own."""
    seconds = 1e-3 if config.batch.seconds == "auto" else config.batch.seconds
    return StepPlan(corpus.train, seed=config.seed, shard_seconds=seconds, shards=int(config.batch.shards))


def _stepper(config: TrainConfig, objective: Objective, corpus: Corpus, devices: list[torch.device]) -> Stepper:
    precision = Precision(str(config.trainer.precision))
    tables = {"symbol_count": len(corpus.tokenizer.symbols), "speaker_count": max(1, len(corpus.speakers))}
    replicas = Replicas(objective, devices, precision, tables)
    optimizers = build_optimizers(objective, config.optimizer, precision.name)
    if not objective.phases():
        raise ConfigError(f"The recipe {config.recipe} has nothing to train here. Does it need another init_from?")
    timeline = Timeline(objective.phases(), config.schedule, int(config.trainer.schedule_steps))
    average = WeightAverage(objective.model, decay) if (decay := config.trainer.average_decay) else None
    return Stepper(replicas, optimizers, Group(), timeline, config.seed, config.optimizer.frozen, average)


def _require_same_start(run: Run) -> None:
    starts = run.group.gather(
        (run.step, run.config.trainer.precision, run.corpus.fingerprint, run.config.seed, run.config.batch)
    )
    for rank, start in enumerate(starts):
        if start != starts[0]:
            raise UserError(
                f"Ranks 0 and {rank} disagree on the checkpoint (steps {starts[0][0]} and {start[0]}), the precision "
                f"({starts[0][1]} and {start[1]}), the corpus, the seed or the batch. Every node needs the same "
                "command, corpus and trainer.precision, and a run_dir on a shared disk."
            )
    run.group.broadcast(run.stepper.replicas.primary.state_dict().values())  # another CPU may initialise otherwise


def _open_folder(run: Run, latest: Latest) -> None:
    for path, reason in latest.damaged.items():
        run.checkpoints.set_aside(path, reason)
    run.folder.remove_partial_files()
    run.folder.write_config(asdict(run.config))
    if latest.path is not None:
        logger.info("Resuming from %s, after step %d.", latest.path, run.step)
