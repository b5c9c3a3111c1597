"""What a person is told when a run starts."""

import logging
from collections.abc import Collection, Mapping

import torch
from torch import nn

from tts_trainer.config.recipes import rerun_command
from tts_trainer.data.workers import WorkerBudget
from tts_trainer.engine.devices.hardware import describe_device
from tts_trainer.engine.state.budget import Pace, spoken_time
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
    cut = f", each cut into {config.batch.splits}" if config.batch.splits > 1 else ""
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
        "audio per step": f"up to {shards * seconds:g} s, in {shards} shard(s) of {seconds:g} s{cut}; "
        f"{len(corpus.train) / run.plan.steps_per_epoch:.1f} clips on average, {run.plan.padding:.0%} padding",
        "workers": workers.explanation,
    }
    if taught := len(corpus.train) - corpus.recorded_clips:
        rows["teacher"] = f"read {taught} of those clips. The recordings last {corpus.recorded_seconds / 60:.1f} min"
    if config.optimizer.frozen:
        rows["frozen"] = ", ".join(config.optimizer.frozen)
    _log_rows(rows)
    if getattr(kind := type(replicas.primary), "static", False) and not kind.declares_static():
        logger.warning(
            "%s does not set `static = True`, as its base does, so on a GPU it runs without graphs and without cuDNN's "
            "search. Set it if the class keeps the rules in docs/graphs.md, or set it to False.",
            kind.__name__,
        )
    for remark in replicas.primary.remarks((corpus.train.frames * corpus.limits.hop_length).tolist()):
        logger.warning("%s", remark)
    if shards * config.batch.splits % devices:
        logger.warning("%d shard(s) on %d devices leave some idle at times. The result is the same.", shards, devices)


def log_length(run: Run, pace: Pace | None, mute: Collection[str]) -> None:
    """`mute` names the phases after which the voice cannot speak yet."""
    timeline, steps, epoch = run.stepper.timeline, run.config.trainer.max_steps, run.plan.steps_per_epoch
    spans = list(zip(timeline.phases, timeline.spans(steps), strict=True))
    starts = ", ".join(f"{phase.name} from {span.start + 1}" for phase, span in spans)
    rows = {
        "steps": f"{run.step + 1} to {steps}; {starts}",
        "epochs": f"{steps / epoch:,.1f} times through the corpus, each of {epoch:,.1f} steps",
    }
    if pace:
        seconds = pace.seconds_for(run.config, timeline, steps, run.step)
        rows["time"] = f"roughly {spoken_time(seconds)} from now, saves and validation included"
    if run.budget and not run.config.trainer.fill_budget and steps == run.budget.ceiling:
        rows["budget"] = "is not used up, since more steps would over-train. trainer.max_steps sets another length"
    if silent := [
        f"{phase.name} (steps {span.start + 1} to {span.stop})"
        for phase, span in spans
        if span and run.step < span.stop and (phase.name in mute or run.keeps_the_sound(phase, span.start))
    ]:
        rows["sound"] = f"cannot change in {', '.join(silent)}"
    _log_rows(rows)
    if unreached := [phase.name for phase, span in spans if not span]:
        level = logging.WARNING if timeline.phases[0].steps is None else logging.INFO  # fixed lengths expect that
        logger.log(level, "The run ends before its phase %s begins.", unreached[0])
    if steps > FAR_PAST_THE_SCHEDULE * timeline.steps:
        planned = zip(timeline.phases, timeline.spans(timeline.steps), strict=True)
        shares = ", ".join(f"{phase.name} has {len(span)}" for phase, span in planned)
        logger.warning(
            "This run's schedule (trainer.schedule_steps) covers only %d of its %d steps: %s. The rest stay in the "
            "phase %s, at the final learning rate. To spread the schedule over them all, start again:\n  %s",
            *(timeline.steps, steps, shares, timeline.phases[-1].name),
            rerun_command(run.config, f"trainer.max_steps={steps}"),
        )


def _parameter_count(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


def _log_rows(rows: Mapping[str, str]) -> None:
    logger.info("%s", "\n".join(f"  {name:<16}{text}" for name, text in rows.items()))
