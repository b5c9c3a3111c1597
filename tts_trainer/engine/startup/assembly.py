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
from tts_trainer.data.corpus import Corpus
from tts_trainer.data.plan import StepPlan
from tts_trainer.data.workers import worker_budget
from tts_trainer.engine.devices.cluster import Placement
from tts_trainer.engine.devices.group import Group, join_group
from tts_trainer.engine.devices.hardware import best_precision, node_devices, require_usable, tuned_torch
from tts_trainer.engine.devices.memory import host_memory_reused
from tts_trainer.engine.launch.status import Heartbeat
from tts_trainer.engine.loop.fit import fit
from tts_trainer.engine.startup.corpus import open_corpus
from tts_trainer.engine.startup.inheritance import inherit
from tts_trainer.engine.startup.initial_weights import load_initial_weights
from tts_trainer.engine.startup.rehearsal import rehearse
from tts_trainer.engine.startup.resume import reconcile, settle
from tts_trainer.engine.startup.setup import build_objective, describe_voice
from tts_trainer.engine.startup.sizing import fit_shard_seconds
from tts_trainer.engine.startup.summary import log_start
from tts_trainer.engine.state.checkpoints import Checkpoints, Latest
from tts_trainer.engine.state.run import Run
from tts_trainer.engine.state.run_folder import RunFolder
from tts_trainer.engine.step.building import build_replicas, build_stepper, plan_steps
from tts_trainer.engine.step.compiling import compiled
from tts_trainer.engine.step.kernel_choice import chosen_kernels
from tts_trainer.errors import ConfigError, UserError
from tts_trainer.published import open_voice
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

    corpus = open_corpus(config, base, stored, folder.path if placement.rank == 0 and not stored else None)
    description = describe_voice(config, corpus)
    objective = build_objective(config, description)
    fresh = (
        load_initial_weights(objective, initial.weights, str(config.init_from)) if initial else stored.get("fresh", [])
    )
    objective.note_fresh(fresh)
    if not objective.phases():
        raise ConfigError(f"The recipe {config.recipe} has nothing to train here. Does it need another init_from?")
    replicas = build_replicas(config, objective, corpus, devices)

    run = Run(
        config,
        folder,
        checkpoints,
        corpus,
        _plan(config, corpus),
        description,
        build_stepper(config, replicas, Group(), int(config.trainer.schedule_steps)),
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
    return plan_steps(config, corpus, seconds, int(config.batch.shards))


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
