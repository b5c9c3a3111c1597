"""Scoring what the voice says during a run: when there is time, on the leader's device, and never at the run's cost."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import wait
from typing import NamedTuple, TypeVar

import torch

from tts_trainer.console import working_on
from tts_trainer.engine.devices.hardware import memory_within_reach
from tts_trainer.engine.launch.faults import GIB, is_out_of_memory
from tts_trainer.engine.launch.status import in_background
from tts_trainer.engine.monitoring.panel import WITHOUT_ERRORS, Panel, judges_of
from tts_trainer.engine.monitoring.validation import Validator
from tts_trainer.engine.state.allowance import FEWEST_ROUNDS, LEAST_SECONDS, RECOGNIZER_SECONDS, Allowance
from tts_trainer.engine.state.run import Run
from tts_trainer.evaluation.judges import Judges
from tts_trainer.evaluation.ratings import Rating, figures_of, in_words

logger = logging.getLogger(__name__)
T = TypeVar("T")
JUDGES_BYTES = 2 * GIB  # Whisper small has 1 GB of weights, and the other judges little


class Verdict(NamedTuple):
    figures: dict[str, float]
    is_best: bool = False  # so its checkpoint is to be kept
    should_stop: bool = False
    was_cut_short: bool = False  # by a signal


class _Signalled(Exception):
    pass


class VoiceScorer:
    """The judges wait on the CPU, and visit the GPU for a round if it has room for them."""

    def __init__(self, run: Run, signals: Sequence[int] = (), deadline: float | None = None) -> None:
        self.run, self.validator, self.signals = run, Validator(run), signals
        self.allowance = Allowance(run.step, run.config.trainer.max_steps, deadline, run.config)
        self._panel: Panel | None = None
        self._given_up = False

    def score(self, is_last: bool, ends_phase: bool = False) -> Verdict:
        """All ranks call it, and get the same verdict. It is empty if this step is not scored."""
        run = self.run
        if not run.config.scoring.clips:
            return Verdict({})
        verdict = self._lead(is_last, ends_phase) if run.group.is_leader else None
        while (agreed := run.group.gather((verdict, bool(self.signals)))[0][0]) is None:
            run.heartbeat.beat()
        return agreed

    def score_alone(self) -> dict[str, float]:
        """Returns the figures of a run that has one rank, whatever they cost. Nothing is written."""
        can_speak = not self.run.voice().model.reason_it_cannot_speak()
        panel = self._open_panel(math.inf) if self.run.config.scoring.clips and can_speak else None
        return _known_figures(self._rate(panel)) if panel else {}

    def _tick(self) -> None:
        """The other ranks are waiting in `score`, and must not time out. A signal to any of them ends the scoring."""
        self.run.heartbeat.beat()
        if any(signalled for _, signalled in self.run.group.gather((None, bool(self.signals)))):
            raise _Signalled

    def _lead(self, is_last: bool, ends_phase: bool) -> Verdict:
        run = self.run
        has_a_voice = (
            not run.stepper.timeline.still_recovering(run.step) and not run.voice().model.reason_it_cannot_speak()
        )
        if self._given_up or not has_a_voice or not len(run.corpus.validation):
            return Verdict({})
        total = self.allowance.total(run.step, is_last)
        is_needed = (is_last and run.scoreboard.steps) or (ends_phase and total >= LEAST_SECONDS)
        if is_needed or self.allowance.allows(run.step, is_last):
            try:
                with self.allowance.spending(), working_on(f"scoring the voice of step {run.step}"):
                    return self._score(total)
            except _Signalled:
                return Verdict({}, was_cut_short=True)
            except Exception as error:
                logger.warning("The voice is no longer scored, and training goes on. %r", error)
                self._given_up = True
        elif is_last:
            logger.info("The run was too short to score its voice within scoring.share. `evaluate` scores it.")
        return Verdict({})

    def _score(self, total_seconds: float) -> Verdict:
        run = self.run
        if (panel := self._panel or self._open_panel(total_seconds)) is None:
            self._given_up = True
            return Verdict({})
        self._panel, began = panel, time.time()
        ratings = self._rate(panel)
        self.allowance.round = max(time.time() - began, self.allowance.round / 2)
        run.scoreboard.steps[run.step] = ratings
        run.scoreboard.write(run.folder.scores)
        logger.info("The voice at step %d: %s%s.", run.step, in_words(ratings), self._comparison())
        return Verdict(_known_figures(ratings), run.standings().best == run.step, self._is_out_of_patience())

    def _rate(self, panel: Panel) -> list[Rating]:
        with self.validator.evaluating(), self.run.saved_voice() as voice:
            return self._where_there_is_room(panel.judges, lambda: panel.rate(voice))

    def _where_there_is_room(self, judges: Judges, work: Callable[[], T]) -> T:
        device = self.run.stepper.replicas.devices[0]
        room = memory_within_reach(device, 1) - torch.cuda.memory_allocated(device) if device.type == "cuda" else 0
        if room > JUDGES_BYTES:
            try:
                judges.to(device)
                return work()
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
            finally:
                judges.to("cpu")
                torch.cuda.empty_cache()
        return work()

    def _open_panel(self, total_seconds: float) -> Panel | None:
        run, config = self.run, self.run.config
        if run.scoreboard.takes and run.scoreboard.judges != judges_of(run.config):
            logger.warning("The models that score speech have changed, so the voice's scores begin anew.")
            run.clear_scoreboard()
        recordings, recognizer = run.scoreboard.recordings, config.recognizer
        if recognizer and not (recordings[0].errors if recordings else total_seconds >= RECOGNIZER_SECONDS):
            logger.info(WITHOUT_ERRORS)
            recognizer = None
        language = run.corpus.tokenizer.language
        with working_on("loading the models that score speech, which the first time means downloading them"):
            loading = in_background(lambda: Judges(recognizer, config.naturalness, config.speaker_encoder, language))
            while not wait([loading], 0.5).done:  # it may outlast the limit on a stall
                self._tick()
        judges = loading.result()
        for reason in judges.missing.values():
            logger.warning("%s", reason)
        if not judges.naturalness and not judges.recognizer:  # likeness alone would favour noise of the right colour
            logger.info("Training goes on, and until the voice is scored the lowest validation loss marks the best.")
            return None
        panel = Panel(run, judges, self._tick)
        with self.validator.evaluating():
            self._where_there_is_room(judges, lambda: panel.prepare(run.voice(), total_seconds / FEWEST_ROUNDS))
        return panel

    def _comparison(self) -> str:
        standings, step = self.run.standings(), self.run.step
        if len(standings.merits) == 1:
            return ""
        if standings.is_better(standings.best, step):
            return f" (worse than step {standings.best})"
        if step == standings.best == standings.last_gain:
            return " (the best so far)"
        return f" (a tie with step {standings.last_gain if step == standings.best else standings.best})"

    def _is_out_of_patience(self) -> bool:
        """Only the last phase counts, since an earlier one may not be meant to change the sound."""
        run, patience = self.run, self.run.config.scoring.patience
        standings = run.scoreboard.since(max(run.stepper.timeline.starts[-1], run.corpus_since))
        if not patience or not standings or sum(step > standings.last_gain for step in standings.merits) < patience:
            return False
        logger.info("The voice has not clearly improved since step %d (scoring.patience).", standings.last_gain)
        return True


def _known_figures(ratings: Sequence[Rating]) -> dict[str, float]:
    return {name: value for name, value in figures_of(ratings).items() if value is not None}
