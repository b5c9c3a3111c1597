"""One rank's part in a run, from its start to its end. `launcher` starts the ranks, and `step/stepper.py` steps."""

import logging
import math
import signal
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, replace
from functools import partial

import torch
from lightning.pytorch import Callback

from tts_trainer.build import parse
from tts_trainer.config.recipes import stored_config
from tts_trainer.config.resolve import asked_choices, resumed, with_choices
from tts_trainer.config.settings import TrainConfig
from tts_trainer.console import working_on
from tts_trainer.contract import Fresh
from tts_trainer.data.corpus import Corpus
from tts_trainer.data.loader import step_loader
from tts_trainer.data.settings import full_path
from tts_trainer.data.workers import worker_budget
from tts_trainer.engine.devices.cluster import Placement
from tts_trainer.engine.devices.group import Group, join_group
from tts_trainer.engine.devices.hardware import host_memory_reused, node_devices, tuned_torch
from tts_trainer.engine.devices.meeting import Meeting
from tts_trainer.engine.launch.signals import noted_signals
from tts_trainer.engine.launch.status import Heartbeat
from tts_trainer.engine.loop.board import quiet_writer_thread
from tts_trainer.engine.loop.callbacks import build_callbacks, require_workable, warn_of_unused_hooks
from tts_trainer.engine.loop.coordinator import Coordinator
from tts_trainer.engine.loop.loggers import Loggers
from tts_trainer.engine.loop.module import run_loop, run_validation
from tts_trainer.engine.loop.profiling import Tracer
from tts_trainer.engine.loop.progress import Reporter
from tts_trainer.engine.monitoring.closing import log_end
from tts_trainer.engine.monitoring.scoring import VoiceScorer
from tts_trainer.engine.monitoring.summary import log_length, log_start
from tts_trainer.engine.monitoring.validation import VALIDATION
from tts_trainer.engine.startup.autotune import tuned, with_batch, with_step_for
from tts_trainer.engine.startup.choices import choose
from tts_trainer.engine.startup.conditions import note_vectors
from tts_trainer.engine.startup.corpus import latest_change, open_corpus, open_recordings, with_grown_tables
from tts_trainer.engine.startup.init_from import load_initial, open_initial, open_trusted
from tts_trainer.engine.startup.setup import build_objective, describe_voice
from tts_trainer.engine.startup.teacher import teach
from tts_trainer.engine.state import adjustments
from tts_trainer.engine.state.budget import Budget, Clock
from tts_trainer.engine.state.run import Run
from tts_trainer.engine.step.building import build_replicas, build_stepper, chosen_kernels, compiled, plan_steps
from tts_trainer.engine.step.graphs.switch import replayed
from tts_trainer.errors import ConfigError, DataError, Stopped, UserError
from tts_trainer.install import require_usable
from tts_trainer.storage.checkpoints import Checkpoints, Latest
from tts_trainer.storage.run_folder import FolderWatch, RunFolder
from tts_trainer.voice_files import StoredVoice, VoiceDescription

logger = logging.getLogger(__name__)


@dataclass
class Start:
    """What a run starts from: its latest checkpoint, the voice in `init_from`, or neither."""

    config: TrainConfig
    latest: Latest
    initial: StoredVoice | None
    tables: VoiceDescription | None  # the voice whose symbols and speakers keep their rows
    inherited_lexicon: dict[str, str]

    @property
    def step(self) -> int:
        return self.latest.contents.get("global_step", 0)


def train_rank(
    asked: TrainConfig,
    placement: Placement,
    heartbeat: Heartbeat,
    began: float,
    callbacks: Sequence[Callback],
    more_follows: bool = False,
) -> bool:
    """Trains or resumes a run as one of its ranks, and returns whether it is finished.

    `began` is the `time.time()` at which the command started. If `more_follows`, even a signal during the last save
    raises `Stopped`.
    """
    with working_on("preparing the run"), heartbeat.while_alive():
        start = find_start(asked)
        require_workable(start.config, callbacks)
        config, devices = _with_devices(start.config, placement)
        meeting = Meeting(placement, config.trainer.stall_limit) if placement.ranks > 1 else None
    needs_teacher = config.teacher.is_used and not start.step
    clock = _await_teacher(start, config, devices[0], heartbeat, began, meeting) if needs_teacher else Clock(began)
    if clock is None:
        logger.info("Out of time, before the teacher had finished. Repeat the command to resume.")
        return False

    with ExitStack() as stack:
        with working_on("preparing the run"), heartbeat.while_alive():  # a first check of a corpus may take hours
            is_first = not placement.local_rank
            opened = partial(open_corpus, config, start.tables, start.latest.contents, True, first_on_node=is_first)
            corpus = meeting.leader_first(opened, lambda corpus: corpus.identity) if meeting else opened()

            are_gpus, count = devices[0].type == "cuda", placement.ranks * len(devices)
            if start.step:
                sharing = min(count, int(config.batch.shards) * config.batch.splits) if are_gpus else count
            else:
                config, sharing = with_step_for(config, corpus, count, are_gpus)
            if sharing < count and placement.launcher in ("none", "supervisor"):  # others' ranks must stay, and idle
                if placement.rank >= sharing:
                    return False
                ranks = min(sharing, placement.ranks)
                placement, devices = replace(placement, ranks=ranks, local_ranks=ranks), devices[:sharing]

            run = stack.enter_context(_built_run(start, config, corpus, placement, devices, heartbeat, began, meeting))
            run.group.on_leader(lambda: _open_folder(run, start))
            start.latest.contents, start.initial = {}, None  # frees their weights

        pace, mute = None, list[str]()
        if is_unfinished := run.step < run.config.trainer.max_steps:
            if config.trainer.compile:
                stack.enter_context(compiled(run.stepper.replicas.objectives, heartbeat))
            if not run.step:
                run, pace, mute = tuned(run, sharing, placement.local_ranks, clock)
            run.write_config()
        workers = worker_budget(
            config.data.workers,
            local_ranks=placement.local_ranks,
            corpus=corpus,
            shard_seconds=float(run.config.batch.seconds),
            shards_per_rank=math.ceil(int(run.config.batch.shards) / placement.ranks),
        )
        if is_unfinished:
            log_start(run, workers)
            log_length(run, pace, mute)
        deadline = None if config.trainer.max_time is None else began + float(config.trainer.max_time)
        with (
            adjustments.splitting_when_out_of_memory(run),
            replayed(run.stepper, config.trainer.graphs, run.folder.path),
        ):
            _fit(run, workers.per_rank, deadline, callbacks, more_follows)
        return run.step >= run.config.trainer.max_steps


def find_start(asked: TrainConfig) -> Start:
    """Resolves the settings, apart from those that the machine decides. It changes no file, so any rank may call it."""
    folder = RunFolder(asked.run_path)
    latest = Checkpoints(folder.checkpoints).latest()
    if stored := latest.contents:
        config = adjustments.with_recorded_splits(resumed(asked, stored), stored["global_step"])
        tables, lexicon = parse(VoiceDescription, stored["voice"]), stored["inherited_lexicon"]
        if config.text.lexicon and full_path(config.text.lexicon).exists():  # an entry that left the file leaves too
            tables = replace(tables, tokenizer={**tables.tokenizer, "lexicon": lexicon})
        return Start(config, latest, None, tables, lexicon)

    folder.require_unused()
    if asked.teacher.is_used and not asked_choices(asked) and asked.trainer.schedule_steps == "auto":
        # run_dir alone resumes the teacher's work. What the first command gave still counts as given.
        given = (stored_config(folder.config) or asdict(asked))["origin"]["given"]
        asked = asked.updated("origin", given=[*given, *asked.origin.given])
    voice = open_trusted(asked) if asked.init_from else None
    config = adjustments.with_recorded_splits(with_choices(asked, choose(asked, voice)), 0)
    if config.init_sample_rate and (voice is None or voice.description.family != config.family):
        raise ConfigError("init_sample_rate needs a whole voice in init_from. Else set audio.sample_rate.")
    if voice is None:
        return Start(config, latest, None, None, {})
    config, voice = open_initial(config, voice)
    return Start(config, latest, voice, voice.description, dict(voice.description.tokenizer.get("lexicon", {})))


def _with_devices(config: TrainConfig, placement: Placement) -> tuple[TrainConfig, list[torch.device]]:
    """Returns the config with a precision that the devices have, and this rank's devices."""
    on_node = node_devices(config.trainer, placement)
    devices = on_node if config.trainer.strategy == "dp" else [on_node[placement.local_rank]]
    for device in devices:
        require_usable(device)
    return config.updated("trainer", precision=adjustments.usable_precision(config, on_node)), devices


def _await_teacher(
    start: Start, config: TrainConfig, device: torch.device, heartbeat: Heartbeat, began: float, meeting: Meeting | None
) -> Clock | None:
    """The leader trains the teacher and has it read, on its own device. Returns what `teach` returns there."""

    def train(own: TrainConfig, callbacks: Sequence[Callback]) -> bool:
        return train_rank(own, Placement(), heartbeat, began, callbacks, more_follows=True)

    def lead() -> Clock | None:
        with working_on("checking the recordings"), heartbeat.while_alive():
            try:
                recordings = open_recordings(config, start.tables)
            except DataError:  # again, with its report
                recordings = open_corpus(config, start.tables, {}, trains=True)
        return teach(config, recordings, device, heartbeat, began, train)

    if meeting is None or meeting.is_leader:
        return meeting.leader_first(lambda _: lead(), lambda clock: clock) if meeting else lead()
    with noted_signals(), heartbeat.while_alive():  # a rank that died of a signal would cut the teacher's save short
        return meeting.leader_first(lambda clock: clock, lambda _: None)


@contextmanager
def _built_run(
    start: Start,
    config: TrainConfig,
    corpus: Corpus,
    placement: Placement,
    devices: list[torch.device],
    heartbeat: Heartbeat,
    began: float,
    meeting: Meeting | None = None,
) -> Iterator[Run]:
    """Builds the networks and loads their weights. Within the block, torch is set up and the ranks are joined."""
    config, stored = replace(config, text=config.text.settled(corpus.tokenizer.to_dict())), start.latest.contents
    folder, trainer = RunFolder(config.run_path), config.trainer
    with ExitStack() as stack:
        stack.enter_context(tuned_torch(devices, placement.local_ranks, trainer.deterministic, trainer.tf32))
        description = describe_voice(config, corpus, start.tables, resumes=bool(stored))
        objective = build_objective(config, description)
        fresh = Fresh(**stored.get("fresh", {}))
        if start.initial:
            fresh = load_initial(objective, start.initial, config, corpus.tokenizer)
        objective.note_fresh(fresh)
        note_vectors(objective.model, corpus)  # a checkpoint's own then replace them
        if not objective.phases():
            raise ConfigError(f"The recipe {config.recipe} has nothing to train here. Does it need another init_from?")

        replicas = build_replicas(config, objective, corpus, devices)
        with working_on("waiting for the other ranks"):
            group = stack.enter_context(join_group(placement, devices[0], trainer.stall_limit, meeting))
        _require_same_start(group, config, start.step, corpus.fingerprint)
        if devices[0].type == "cpu":
            stack.enter_context(host_memory_reused())
            stack.enter_context(
                chosen_kernels(trainer.graphs != "emulate" and trainer.cpu_kernels, *replicas.objectives)
            )
        plan, stepper = plan_steps(config, corpus), build_stepper(config, replicas, group)
        checkpoints, lexicon = Checkpoints(folder.checkpoints), start.inherited_lexicon
        run = Run(config, folder, checkpoints, corpus, plan, description, stepper, heartbeat, fresh, lexicon)
        if stored:
            is_same_corpus = stored["corpus"] == corpus.fingerprint
            run.load_state_dict(stored if is_same_corpus else with_grown_tables(stored, objective))
            run.corpus_since = latest_change(folder.path, run.step) if is_same_corpus else run.step
            run.budget = stored["budget"] and Budget.from_state(stored["budget"], began)
            heartbeat.beat(saved_step=run.step)
        del stored
        group.broadcast(objective.state_dict().values())  # another CPU may initialise otherwise
        yield run


def _require_same_start(group: Group, config: TrainConfig, step: int, corpus: str) -> None:
    starts = group.gather((step, config.trainer.precision, corpus, config.seed, config.batch))
    for rank, start in enumerate(starts):
        if start != starts[0]:
            raise UserError(
                f"Ranks 0 and {rank} disagree on the checkpoint (steps {starts[0][0]} and {start[0]}), the precision "
                f"({starts[0][1]} and {start[1]}), the corpus, the seed or the batch. Every node needs the same "
                "command, corpus and trainer.precision, and a run_dir on a shared disk."
            )


def _open_folder(run: Run, start: Start) -> None:
    for path, reason in start.latest.damaged.items():
        run.checkpoints.set_aside(path, reason)
    run.folder.remove_partial_files()
    if start.latest.path is not None:
        logger.info("Resuming from %s, after step %d.", start.latest.path, run.step)
        before, now = start.latest.contents["config"]["trainer"]["precision"], run.config.trainer.precision
        if before != now and run.step < run.config.trainer.max_steps:
            reason = "asked for" if now == start.config.trainer.precision else "the device lacks it"
            adjustments.record(run.folder.path, run.step, "trainer.precision", before, now, reason)


def _fit(
    run: Run, workers: int, deadline: float | None, given_callbacks: Sequence[Callback], more_follows: bool
) -> None:
    """Trains to the run's end, to a signal, or until a callback stops it."""
    group, callbacks = run.group, build_callbacks(run.config, given_callbacks)
    warn_of_unused_hooks(callbacks)
    with ExitStack() as stack:
        unsupervised = group.ranks == 1 and run.heartbeat.path is None
        signals = stack.enter_context(noted_signals(abort_on_second_ctrl_c=unsupervised))
        stack.enter_context(quiet_writer_thread())
        stack.enter_context(_moves_explained(run.folder.watch))
        activity = stack.enter_context(working_on("opening the loggers and the last save"))
        loggers = Loggers.of(run)
        stack.callback(loggers.close)
        callbacks.append(coordinator := Coordinator(run, loggers, signals.received, deadline))
        if group.is_leader:
            callbacks.insert(0, reporter := Reporter(run, loggers))
            stack.callback(reporter.close)
            run.read_scoreboard()
        if run.config.trainer.profile_steps:
            callbacks.insert(0, Tracer(run))
        if run.step:
            coordinator.finish_last_save()
        if run.step < run.config.trainer.max_steps:
            activity.what = "preparing the next step: its data, the callbacks and the other ranks"
            loader = step_loader(
                run.corpus.train,
                run.plan,
                first_step=run.step,
                rank=group.rank,
                ranks=group.ranks,
                workers=workers,
                pin_memory=run.stepper.replicas.devices[0].type == "cuda",
            )
            run_loop(run, loader, loggers, callbacks)
        # A launcher answers the first rank's exit with SIGTERM to the rest, which would hide why they stopped.
        signals.ignore_afterwards = group.ranks > 1 and bool(coordinator.stop_signal)
    if number := coordinator.stop_signal or (signals.received[0] if more_follows and signals.received else None):
        name = signal.Signals(number).name
        logger.info("Stopped by %s at step %d. Repeat the command to resume.", name, run.step)
        if any((samples := run.folder.samples_of(run.step)).glob("*.wav")):
            logger.info("Listen: %s", samples)
        raise Stopped(number)
    if run.step:
        stopped = "Stopped early" if coordinator.out_of_patience else "Stopped by a callback"
        log_end(run, "Out of time" if coordinator.out_of_time else stopped, coordinator.voice_step)
    else:
        logger.info("Stopped by a callback before the first step, so there is nothing to save.")


@contextmanager
def _moves_explained(watch: FolderWatch) -> Iterator[None]:
    """When the run folder has gone, any write may fail first, and so may closing a logger after that was said."""
    try:
        yield
    except Exception as error:
        if not watch.has_gone():
            raise
        cause: BaseException | None = error
        while cause is not None and not isinstance(cause, UserError):
            cause = cause.__context__
        raise cause or watch.error() from None


def validate_alone(asked: TrainConfig) -> dict[str, float]:
    """Validates a run's latest checkpoint, or init_from, on one device. The run may be training meanwhile."""
    if not asked.init_from and not any(RunFolder(asked.run_path).checkpoints.glob("*.ckpt")):
        raise UserError(
            f"{asked.run_dir} has no checkpoint to validate. Give run_dir=RUN, or a recipe with init_from= and "
            "data.path=."
        )
    with working_on("opening the run"), ExitStack() as stack:
        start = find_start(asked)
        here = start.config.updated("trainer", accelerator=asked.trainer.accelerator, strategy="ddp")
        config, devices = _with_devices(here, Placement())
        corpus = open_corpus(config, start.tables, start.latest.contents)
        if not (clips := len(corpus.validation)):
            raise UserError(
                "The corpus has no validation clips. To validate these weights on a list of your own, give "
                "init_from=, another run_dir and data.validation_path=."
            )
        config = config if start.step else with_step_for(config, corpus, devices=1, are_gpus=False)[0]
        run = stack.enter_context(_built_run(start, config, corpus, Placement(), devices, Heartbeat(), began=0.0))
        run = run if run.step else with_batch(run, devices=1, seconds=config.data.max_seconds)
        unused = run.stepper.replicas.primary.left_untrained()
        if untrained := [name for name in run.voice().description.untrained if name not in unused]:
            logger.warning("These weights have not learnt %s, which the figures depend on.", ", ".join(untrained))
        what = f"step {run.step} of {config.run_dir}" if run.step else config.init_from
        logger.info("Validating %s, on %d clip(s).", what, clips)
        scores = run_validation(run, build_callbacks(run.config))
        with working_on("scoring the voice"):
            scores |= VoiceScorer(run).score_alone()
    return {VALIDATION + name: value for name, value in scores.items()}
