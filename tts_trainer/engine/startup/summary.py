"""What a person is told when a run starts."""

import logging
from collections.abc import Mapping

import torch
from torch import nn

from tts_trainer.config.recipes import rerun_command
from tts_trainer.contract import Phase
from tts_trainer.data.workers import WorkerBudget
from tts_trainer.engine.devices.hardware import describe_device
from tts_trainer.engine.startup.pace import Pace, phase_spans, spoken_time
from tts_trainer.engine.state.run import Run

logger = logging.getLogger(__name__)
SPEAKERS_SHOWN = 8
FAR_PAST_THE_SCHEDULE = 2


def log_start(run: Run, workers: WorkerBudget) -> None:
    config, corpus, replicas = run.config, run.corpus, run.stepper.replicas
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
        f"{len(corpus.train) / run.plan.steps_per_epoch:.1f} clips on average, {run.plan.padding:.0%} padding",
        "workers": workers.explanation,
    }
    if config.optimizer.frozen:
        rows["frozen"] = ", ".join(config.optimizer.frozen)
    _log_rows(rows)
    for remark in replicas.primary.remarks((corpus.train.frames * corpus.limits.hop_length).tolist()):
        logger.warning("%s", remark)
    if shards % devices:
        logger.warning("%d shard(s) on %d devices leave some idle at times. The result is the same.", shards, devices)


def log_length(run: Run, pace: Pace | None) -> None:
    timeline, steps, epoch = run.stepper.timeline, run.config.trainer.max_steps, run.plan.steps_per_epoch
    spans = phase_spans(timeline, steps)
    starts = ", ".join(f"{phase.name} from {span.start + 1}" for phase, span in spans)
    rows = {
        "steps": f"{run.step + 1} to {steps}; {starts}",
        "epochs": f"{steps / epoch:,.1f} times through the corpus, each of {epoch:,.1f} steps",
    }
    if pace:
        about = "roughly" if pace.is_rough else "about"
        rows["time"] = f"{about} {spoken_time(pace.seconds_for(run, steps))} from now, saves and validation included"
    mute = pace.mute_phases if pace else ()
    if silent := [
        f"{phase.name} (steps {span.start + 1} to {span.stop})"
        for phase, span in spans
        if span and run.step < span.stop and (phase.name in mute or _keeps_the_sound(run, phase, span.start))
    ]:
        rows["sound"] = f"cannot change in {', '.join(silent)}"
    _log_rows(rows)
    if unreached := [phase.name for phase, span in spans if not span]:
        logger.warning("The run ends before its phase %s begins.", unreached[0])
    if steps > FAR_PAST_THE_SCHEDULE * timeline.steps:
        shares = ", ".join(f"{phase.name} has {len(span)}" for phase, span in phase_spans(timeline, timeline.steps))
        logger.warning(
            "This run's schedule (trainer.schedule_steps) covers only %d of its %d steps: %s. The rest stay in the "
            "phase %s, at the final learning rate. To spread the schedule over them all, start again:\n  %s",
            *(timeline.steps, steps, shares, timeline.phases[-1].name),
            rerun_command(run.config, f"trainer.max_steps={steps}"),
        )


def _parameter_count(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


def _keeps_the_sound(run: Run, phase: Phase, start: int) -> bool:
    """Whether the phase trains nothing that synthesis uses."""
    objective = run.stepper.replicas.primary
    groups, heard = objective.parameter_groups(), set(objective.model.parameters())
    parts = [
        groups[group][part]
        for current in objective.passes(phase.name, start)
        for group, names in current.updates.items()
        for part in names
        if not {group, part} & {*run.config.optimizer.frozen}
    ]
    return bool(phase.recovers) or all(heard.isdisjoint(part.parameters()) for part in parts)


def _log_rows(rows: Mapping[str, str]) -> None:
    logger.info("%s", "\n".join(f"  {name:<16}{text}" for name, text in rows.items()))
