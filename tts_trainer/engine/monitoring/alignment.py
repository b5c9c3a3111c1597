"""Tells a run that has found no alignment by the time it should have.

Its losses fall either way, and a monotonic search always draws a plausible diagonal. So the model's alignments are
compared with those of a linear aligner, which learns from the corpus within seconds and knows nothing of the model.
"""

import logging

import numpy as np
import torch
from torch import Tensor

from tts_trainer.audio.spectra import AudioSettings, Spectrogram
from tts_trainer.console import working_on
from tts_trainer.contract import Totals
from tts_trainer.data.clips import Clips
from tts_trainer.data.loader import LoadedStep
from tts_trainer.engine.monitoring.validation import Validator
from tts_trainer.engine.state.run import Run
from tts_trainer.nn.linear_aligner import LinearAligner, with_neighbours

logger = logging.getLogger(__name__)
EARLIEST_STEP, LATEST_STEP = 500, 10_000  # an alignment is due halfway within these, unless the objective names a phase
LEAST_SECONDS, MOST_SYMBOLS = 300, 512  # of a corpus that the linear aligner can learn
ROUNDS, EVEN_ROUNDS, ROUND_SECONDS = 60, 4, 24  # of its fit. The first rounds take all tokens to last alike
COMPARED_CLIPS, MEL_BANDS = 32, 40
NEAR_SECONDS, LEAST_AGREEMENT = 0.06, 0.65  # docs/vits.md has the runs that these lie between


class AlignmentWatch:
    """Checks once when an alignment is due, and again at the end of a run that had none."""

    def __init__(self, run: Run) -> None:
        self.run, self.due, self.missing = run, run.step < _due_step(run), False

    def after_step(self, is_last: bool) -> None:
        """All ranks call it, and the leader measures."""
        run = self.run
        if not ((self.due and run.step >= _due_step(run)) or (self.missing and is_last)):
            return
        is_learnable = run.corpus.train.seconds >= LEAST_SECONDS and len(run.corpus.tokenizer.symbols) <= MOST_SYMBOLS
        if not is_learnable or run.stepper.timeline.still_recovering(run.step):
            return
        with working_on("checking the alignment"):
            run.group.on_leader(self._report)
        self.due, self.missing = False, run.group.gather(self.missing)[0]

    def _report(self) -> None:
        run, share = self.run, None
        try:
            share = self._measure()
        except Exception as error:  # no rehearsal has tried it, and a diagnosis is not worth the run
            logger.warning("The alignment could not be checked, and training goes on. %r", error)
        if share is None:
            return
        self.missing = share < LEAST_AGREEMENT
        figure = f"{share:.0%} of its token boundaries lie within {1000 * NEAR_SECONDS:g} ms of a simple aligner's"
        if self.missing:
            logger.warning(
                "The model has found no alignment by step %d: only %s, where %.0f%% or more is usual. Until it does, "
                "the voice will babble. Check that the transcripts and text.language fit the recordings, as `check "
                "listen=true` does. If they fit, train longer or with another optimizer.lr, or use init_from.",
                *(run.step, figure, 100 * LEAST_AGREEMENT),
            )
        else:
            logger.info("The model has found an alignment by step %d: %s.", run.step, figure)

    def _measure(self) -> float | None:
        run, clips = self.run, self.run.corpus.train
        batches = {int(index): clips.batch([int(index)]) for index in np.linspace(0, len(clips) - 1, COMPARED_CLIPS)}
        loaded = LoadedStep(0, Totals(0, 0, 0, 0), batches)
        found = Validator(run).apply(lambda objective, batch, _: objective.aligned_durations(batch), loaded)
        durations = {index: item[0].cpu() for index, item in found.items() if item is not None}
        return agreement(clips, len(run.corpus.tokenizer.symbols), durations) if durations else None


def _due_step(run: Run) -> float:
    timeline, phase = run.stepper.timeline, run.stepper.replicas.primary.aligned_after
    if phase is None:
        return np.clip(timeline.steps / 2, EARLIEST_STEP, LATEST_STEP)
    ends = {own.name: span.stop for own, span in zip(timeline.phases, timeline.spans(timeline.steps), strict=True)}
    return max(EARLIEST_STEP, ends.get(phase, np.inf))


def agreement(clips: Clips, symbol_count: int, durations: dict[int, Tensor]) -> float:
    """Returns the share of token boundaries near the linear aligner's, given some clips' durations by index."""
    rate, hop = clips.limits.sample_rate, clips.limits.hop_length
    spectrogram = Spectrogram(AudioSettings(rate, 2 * hop, 2 * hop, hop, MEL_BANDS))
    aligner = LinearAligner(3 * symbol_count, MEL_BANDS, memory_frames=10 * ROUND_SECONDS * rate / hop)

    def read(index: int) -> tuple[Tensor, Tensor]:
        batch = clips.batch([index])
        text = with_neighbours(batch.tokens[:, : batch.token_lengths[0]], symbol_count)[0]
        return text, spectrogram.log_mel(spectrogram(batch.waves))[0] / 2

    per_round = int(np.ceil(ROUND_SECONDS * len(clips) / clips.seconds))
    for number, indices in enumerate(np.random.default_rng(0).integers(len(clips), size=(ROUNDS, per_round)).tolist()):
        align = _even if number < EVEN_ROUNDS else aligner
        aligner.fit(aligner.statistics([(*clip, align(*clip)) for clip in map(read, indices)]))
    errors = []
    for index, own in durations.items():
        expected = aligner(*read(index))
        errors.append((own[: len(expected)] - expected).cumsum(0)[:-1].abs() * hop / rate)
    return float((torch.cat(errors) <= NEAR_SECONDS).float().mean())


def _even(text: Tensor, mel: Tensor) -> Tensor:
    return (torch.arange(len(text) + 1) * mel.shape[1] // len(text)).diff()
