"""The judges of a run, with the held-out sentences that its voice says to them. Only the leader has one."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable
from itertools import cycle, islice, zip_longest
from typing import NamedTuple

import numpy as np

from tts_trainer.build import targets_in
from tts_trainer.config.settings import TrainConfig
from tts_trainer.data.clips import Clip, Clips
from tts_trainer.data.settings import full_path
from tts_trainer.engine.state.run import Run
from tts_trainer.engine.state.scoreboard import FEWEST_TAKES, Scoreboard
from tts_trainer.errors import TrainerError
from tts_trainer.evaluation.judges import Judges
from tts_trainer.evaluation.ratings import Rating, in_words
from tts_trainer.evaluation.scoring import say
from tts_trainer.voice import Voice

logger = logging.getLogger(__name__)
ENROLLED = 10  # training clips of each speaker, for likeness
WITHOUT_ERRORS = "Errors are not scored, since the recogniser would exceed scoring.share. `evaluate` gives them."


class Take(NamedTuple):
    name: str
    speaker: str
    text: str
    language: str | None
    seed: int
    clip: Clip
    columns: dict[str, str]  # its names, such as that of an emotion


class Panel:
    """`tick` is called between clips, and may raise to abandon the work."""

    def __init__(self, run: Run, judges: Judges, tick: Callable[[], None]) -> None:
        self.run, self.judges, self.tick = run, judges, tick
        self.takes: list[Take] = []
        self._last: dict[tuple[str, int], tuple[np.ndarray, Rating]] = {}

    def prepare(self, voice: Voice, round_seconds: float) -> None:
        """Continues the run's scoreboard, or begins one with as many takes as `round_seconds` can say and rate."""
        run, board = self.run, self.run.scoreboard
        takes = self._takes(len(board.takes) or run.config.scoring.clips)
        if board.takes and board.takes != _listed(takes):
            logger.warning("The held-out sentences have changed, so the voice's scores begin anew.")
            run.clear_scoreboard()
            takes = self._takes(run.config.scoring.clips)
        for speaker in dict.fromkeys(take.clip.speaker for take in takes):
            for index in np.flatnonzero(run.corpus.train.speakers[: run.corpus.recorded_clips] == speaker)[:ENROLLED]:
                self.tick()
                clip = run.corpus.train[int(index)]
                self.judges.enrol(self._take(clip), _recording(run.corpus.train, clip), run.corpus.limits.sample_rate)
        self.takes = takes
        if not run.scoreboard.takes:
            run.scoreboard = self._new_board(voice, round_seconds)

    def rate(self, voice: Voice) -> list[Rating]:
        return [self._rate(take, say(voice, take, take.seed, take.columns), voice.sample_rate) for take in self.takes]

    def rate_a_few(self, voice: Voice) -> tuple[list[Rating], list[Rating]]:
        """Returns the ratings of a few sentences as the voice says them, and as recorded. It needs no `prepare`."""
        self.takes = list({take.name: take for take in self._takes(FEWEST_TAKES)}.values())
        return self.rate(voice), list(map(self._rate_recording, self.takes))

    def _new_board(self, voice: Voice, round_seconds: float) -> Scoreboard:
        run, first, sentences = self.run, self.takes[0], len({take.name for take in self.takes})
        waves = (say(voice, first, seed, first.columns) for seed in (0, 1))
        if sentences < len(self.takes) and np.array_equal(next(waves), next(waves)):
            self.takes = self.takes[:sentences]  # equal takes would make any difference between steps seem certain
        seconds = self._time_a_take(voice)
        if self.judges.recognizer and FEWEST_TAKES * seconds > round_seconds:
            logger.info(WITHOUT_ERRORS)
            self.judges.recognizer = None
            seconds = self._time_a_take(voice)
        self.takes = self.takes[: int(np.clip(round_seconds / seconds, FEWEST_TAKES, run.config.scoring.clips))]
        recordings: dict[str, Rating] = {}
        for take in self.takes:
            if take.name not in recordings:
                recordings[take.name] = self._rate_recording(take)
        again = f", in {len(self.takes)} takes" if len(self.takes) > len(recordings) else ""
        logger.info("Scoring the voice on %d held-out sentence(s)%s.", len(recordings), again)
        if len(recordings) < FEWEST_TAKES:
            logger.warning("So few sentences say little of others. In a new run, raise data.validation_share.")
        logger.info("Recordings: %s.", in_words(list(recordings.values())))
        of_takes = [recordings[take.name] for take in self.takes]
        return Scoreboard(judges_of(run.config), _listed(self.takes), of_takes, self._rate_base())

    def _time_a_take(self, voice: Voice) -> float:
        """A recording stands in for it before the judges, since a recogniser rambles on an untrained voice."""
        self._last.clear()
        began = time.time()
        say(voice, self.takes[0], 0, self.takes[0].columns)
        self._rate_recording(self.takes[0])
        return max(time.time() - began, 1e-6)

    def _rate_recording(self, take: Take) -> Rating:
        corpus = self.run.corpus
        return self._rate(take, _recording(corpus.validation, take.clip), corpus.limits.sample_rate)

    def _rate_base(self) -> list[Rating]:
        config = self.run.config
        if not config.init_from or full_path(config.init_from) == full_path(config.run_dir):
            return []
        try:
            voice = Voice.load(
                config.init_from, device=self.judges.device, allow=[*config.allow, *targets_in(config.model)]
            )
            ratings = [] if voice.model.reason_it_cannot_speak() else self.rate(voice)
        except TrainerError as error:
            logger.warning("The base voice is not scored. %s", error)
            return []
        if ratings:
            logger.info("Base voice: %s.", in_words(ratings))
        return ratings

    def _rate(self, take: Take, wave: np.ndarray, sample_rate: int) -> Rating:
        """A take that sounds as it did the last time is not judged again."""
        self.tick()
        earlier = self._last.get(key := (take.name, take.seed))
        if earlier is None or not np.array_equal(earlier[0], wave):
            self._last[key] = wave, self.judges.rate(take, wave, sample_rate)
        return self._last[key][1]

    def _takes(self, count: int) -> list[Take]:
        """From the speakers in turn. Where the sentences are too few, they come again with other seeds."""
        held_out, by_speaker = self.run.corpus.validation, defaultdict(list)
        for clip in sorted((held_out[index] for index in range(len(held_out))), key=lambda clip: clip.entry.digest):
            by_speaker[clip.speaker].append(clip)
        clips = [clip for turn in zip_longest(*by_speaker.values()) for clip in turn if clip]
        return [self._take(clip, seed) for seed, clip in enumerate(islice(cycle(clips), count))]

    def _take(self, clip: Clip, seed: int = 0) -> Take:
        corpus, extras = self.run.corpus, clip.extras or {}
        tables = self.run.description.named_conditions
        names = {name: tables[name][extras[name]] for name in corpus.limits.conditions if name in tables}
        return Take(clip.entry.digest, corpus.speakers[clip.speaker], clip.text, clip.language, seed, clip, names)


def judges_of(config: TrainConfig) -> dict[str, object]:
    """The keys that choose them. Scores by other judges do not compare."""
    return {key: getattr(config, key) for key in ("recognizer", "naturalness", "speaker_encoder")}


def _recording(clips: Clips, clip: Clip) -> np.ndarray:
    return clips.reader.cache.load(clip.entry, clip.source)


def _listed(takes: list[Take]) -> list[list[object]]:
    return [[take.speaker, take.text, take.seed] for take in takes]
