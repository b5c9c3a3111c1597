"""What a person is told when a run starts, and when it ends."""

import logging
import shlex

import torch
from torch import nn

from tts_trainer.data.workers import WorkerBudget
from tts_trainer.engine.devices.hardware import describe_device
from tts_trainer.engine.state.run import Run

logger = logging.getLogger(__name__)
SPEAKERS_SHOWN = 8


def log_start(run: Run, workers: WorkerBudget) -> None:
    config, corpus, replicas, timeline = run.config, run.corpus, run.stepper.replicas, run.stepper.timeline
    own, everything = _parameter_count(replicas.primary.model), _parameter_count(replicas.primary)
    devices, shards = run.group.ranks * len(replicas.devices), int(config.batch.shards)
    strategy = f", {config.trainer.strategy}" if devices > 1 else ""
    speakers = ", ".join(corpus.speakers[:SPEAKERS_SHOWN]) + (", ..." if len(corpus.speakers) > SPEAKERS_SHOWN else "")
    seconds, threads = float(config.batch.seconds), torch.get_num_threads()
    unsized = "as in init_from" if config.init_from else "as configured"
    rows = {
        "run": f"{config.run_dir}, recipe {config.recipe}, seed {config.seed}",
        "corpus": f"{corpus.description}: {len(corpus.train)} clips ({corpus.train.seconds / 60:.1f} min) to train on, "
        f"{len(corpus.validation)} to validate, {len(corpus.tokenizer.symbols)} symbols",
        "speakers": f"{len(corpus.speakers)}: {speakers}",
        "model": f"{config.family}, size {config.size or unsized}, {corpus.limits.sample_rate} Hz: "
        f"{own:,} parameters, and {everything - own:,} more for training only",
        "devices": f"{devices} x {describe_device(replicas.devices[0])}{strategy}, {threads} thread(s) each",
        "precision": replicas.precision.name,
        "audio per step": f"up to {shards * seconds:g} s, in {shards} shard(s) of {seconds:g} s; "
        f"{run.plan.padding:.0%} padding; {run.plan.steps_per_pass:.1f} steps a pass over the corpus",
        "workers": workers.explanation,
        "steps": f"{run.step + 1} to {config.trainer.max_steps}; "
        + ", ".join(
            f"{phase.name} from {start + 1}" for phase, start in zip(timeline.phases, timeline.starts, strict=True)
        ),
    }
    if config.optimizer.frozen:
        rows["frozen"] = ", ".join(config.optimizer.frozen)
    logger.info("\n".join(f"  {name:<16}{text}" for name, text in rows.items()))
    for remark in replicas.primary.remarks((corpus.train.frames * corpus.limits.hop_length).tolist()):
        logger.warning("%s", remark)
    if shards % devices:
        logger.warning("%d shard(s) on %d devices leave some idle at times. The result is the same.", shards, devices)
    if timeline.starts[-1] >= config.trainer.max_steps:
        logger.warning("The run ends before its phase %s begins.", timeline.phase_at(config.trainer.max_steps).name)


def log_end(run: Run, unfinished: str = "Out of time") -> None:
    config, skips = run.config, run.stepper.skips
    finished = run.step >= config.trainer.max_steps
    logger.info(
        "%s at step %d. Updates skipped: %d for non-finite values, %d for fp16 overflows.",
        *("Finished" if finished else unfinished, run.step, skips.non_finite, skips.overflows),
    )
    if reason := run.stepper.replicas.primary.model.reason_it_cannot_speak():
        logger.info("%s", reason)
        return
    values = {"voice": config.run_dir, "text": run.corpus.sample_texts[0], "speaker": run.corpus.speakers[0]}
    arguments = " ".join(f"{key}={shlex.quote(value)}" for key, value in values.items())
    lines = [
        f"Listen:       {run.folder.samples_of(run.step)}",
        f"Curves:       tensorboard --logdir {shlex.quote(str(run.folder.tensorboard))}",
        f"Synthesise:   python -m tts_trainer synthesize {arguments} out=speech.wav",
        f"Train on:     repeat the command{' with a higher trainer.max_steps' if finished else ''}",
    ]
    if config.data.path is None:
        lines.append(
            f"Your own recordings: python -m tts_trainer recipe={config.recipe} data.path=my_corpus run_dir=runs/mine"
        )
    logger.info("\n".join(lines))


def _parameter_count(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())
