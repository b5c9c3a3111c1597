"""One recording's way to clips. What is slow to find is kept in a folder as it comes, so that it can resume."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import astuple, dataclass, replace
from functools import partial
from itertools import islice
from math import ceil
from pathlib import Path

import numpy as np

from tts_trainer.audio.containers import BLOCK_SECONDS, Container
from tts_trainer.audio.music import held_notes
from tts_trainer.audio.repair import AudioFault, peak_of
from tts_trainer.data.check.findings import quote
from tts_trainer.data.folder import progress, short_digest
from tts_trainer.errors import DataError, UserError
from tts_trainer.files import atomic_write, write_text
from tts_trainer.preparing.cutting import Clip, cut, windows_of
from tts_trainer.preparing.hearing import Heard, Listener
from tts_trainer.preparing.parts import Part, Unread, parts_as_heard, parts_by_times, parts_of_text
from tts_trainer.preparing.pauses import FRAME_SECONDS, Phrase, Span, find_phrases, measure_activity
from tts_trainer.preparing.settings import WINDOW_SECONDS, PrepareSettings
from tts_trainer.preparing.sources import Recording
from tts_trainer.preparing.texts import Cue, read_cues
from tts_trainer.preparing.voices import MUSIC_STEP, Voices, end_turns, find_music, give_speakers, tell_voices
from tts_trainer.speaking.embeddings import SAMPLE_RATE, SpeakerEncoder
from tts_trainer.text.identification import other_language
from tts_trainer.text.languages import code_of, find_language, name_of
from tts_trainer.text.settings import DEFAULT_LANGUAGE

WINDOWS_FOR_LANGUAGE, WINDOWS_IN_A_BATCH, MUSIC_STEPS_AT_ONCE = 3, 64, 30
HEARD_PEAK = 0.9


@dataclass
class Result:
    clips: list[Clip]
    language: str
    speech_seconds: float
    kept_seconds: float  # of that speech
    notes: list[str]
    voices: list[list[float]]  # the embedding of each that the clips' speakers number


@dataclass
class Preparation:
    recording: Recording
    container: Container
    folder: Path  # for this recording's contents alone
    settings: PrepareSettings
    listener: Callable[[], Listener]  # loads it, if anything is left to hear
    encoder: Callable[[], SpeakerEncoder | None]

    def run(self, fixed: Sequence[Span] = ()) -> Result:
        """`fixed` are the seconds of the clips that must keep their cuts."""
        activity, damaged = self._activity()
        if not (phrases := find_phrases(activity, self.settings.max_seconds)):
            raise AudioFault("silent_audio", "No speech was found in it.")
        cues, language = self._text(phrases)
        parts, unread = self._parts(phrases, cues, language)

        power, count = activity[1], self.settings.speaker_count
        music = np.zeros(0) if self.settings.keep_music else self._music(len(power) * FRAME_SECONDS)
        for part in (part for part in parts if _is_within(part.phrase, music)):
            part.left_out = "Music plays behind it. keep_music=true keeps such speech."

        voices, labels = Voices([0] * len(phrases), []), {cue.speaker for cue in cues}
        if count != 1 and ("" in labels or len(labels) < 2) and (encoder := self.encoder()):
            clear = [phrase for phrase in phrases if not _is_within(phrase, music)]
            voices = tell_voices(phrases, clear, power, partial(self._embed, encoder), count)
        give_speakers(parts, phrases, voices.of_phrases)
        end_turns(parts, power)

        clips = cut(parts, self.settings.min_seconds, self.settings.max_seconds, fixed)
        for index, clip in enumerate(clips):
            if any(clip.start <= time < clip.end for time in damaged):
                clips[index] = replace(clip, doubt=1.0, note="The file is damaged here.", left_out=True)

        notes = [f"Not read at {clock(time)}: {quote(text, 200)}" for time, text in unread]
        if cause := self.container.breaks_off(len(power) * FRAME_SECONDS):
            notes.insert(0, f"The file breaks off. {cause}")
        speech = np.array([(phrase.start, phrase.end) for phrase in phrases])
        kept = sum(np.diff(speech.clip(clip.start, clip.end)).sum() for clip in clips if not clip.left_out)
        return Result(clips, language, float(np.diff(speech).sum()), float(kept), notes, voices.embeddings)

    def _text(self, phrases: Sequence[Phrase]) -> tuple[list[Cue], str]:
        """Returns the user's words, if there are any, and the recording's language."""
        text, language = self.recording.text, self.settings.language or self._language(phrases)
        cues = read_cues(text, language or "en", self.settings.encoding) if text else []
        if not language and (written := other_language((line for c in cues for line in c.text.splitlines()), "en")):
            language = written.code
        if self.settings.speaker_count == 1:
            cues = [replace(cue, speaker="") for cue in cues]
        return cues, language or "en"

    def _parts(self, phrases: Sequence[Phrase], cues: Sequence[Cue], language: str) -> tuple[list[Part], Unread]:
        delay = self.container.delay
        if self.settings.recognizer:
            spoken = parts_as_heard(phrases, self._hear(phrases, language), language)
            return parts_of_text(spoken, cues, language) if cues else (spoken, [])
        return parts_by_times(phrases, [replace(c, start=c.start - delay, end=c.end - delay) for c in cues], language)

    def _activity(self) -> tuple[np.ndarray, Sequence[float]]:
        if not (path := self.folder / "activity.npz").exists():
            with progress("Finding the pauses", ceil(self.container.rough_seconds / BLOCK_SECONDS) + 1) as advance:
                activity = measure_activity(self.container, advance)
            with atomic_write(path) as file:
                np.savez(file, activity=activity, damaged=self.container.damaged)
        with np.load(path) as stored:
            return stored["activity"], stored["damaged"].tolist()

    def _music(self, seconds: float) -> np.ndarray:
        """Returns for each MUSIC_STEP whether music plays in it."""
        if not (path := self.folder / "notes.npy").exists():
            steps, shares = np.arange(int(seconds / MUSIC_STEP) or 1), list[float]()
            groups = np.array_split(steps, ceil(len(steps) / MUSIC_STEPS_AT_ONCE))
            spans = [(group[0] * MUSIC_STEP, (group[-1] + 1) * MUSIC_STEP) for group in groups]
            for group, wave in zip(groups, self._read("Listening for music", spans, SAMPLE_RATE), strict=True):
                shares += map(np.mean, np.array_split(held_notes(wave, SAMPLE_RATE), len(group)))
            with atomic_write(path) as file:
                np.save(file, shares)
        return find_music(np.load(path))

    def _embed(self, encoder: SpeakerEncoder, spans: Sequence[Span], seconds: float) -> np.ndarray:
        """Returns an embedding for each span. One that is shorter than `seconds` is repeated."""
        path = self.folder / f"voices_{short_digest(np.round([*spans, (seconds, 0)], 3).tobytes())}.npy"
        if not path.exists():
            waves = self._read("Telling the speakers apart", spans, SAMPLE_RATE)
            filled = (np.resize(wave, round(seconds * SAMPLE_RATE)) for wave in waves)
            batches = iter(lambda: list(islice(filled, WINDOWS_IN_A_BATCH)), [])
            vectors = np.concatenate([encoder.embed_windows(np.stack(batch)) for batch in batches])
            with atomic_write(path) as file:
                np.save(file, vectors.astype(np.float16))
        return np.asarray(np.load(path), np.float32)

    def _language(self, phrases: Sequence[Phrase]) -> str | None:
        """Returns the language in a name such as talk.de.srt, or else the one that the recogniser hears."""
        path, text, heard = self.recording.path, self.recording.text, self._heard_language(phrases)
        tag = text.stem[len(path.stem) :].lower() if text else ""
        named = find_language(tag[1:], DEFAULT_LANGUAGE) if tag not in ("", path.suffix.lower()) else None
        if text and named and heard and code_of(named) != code_of(find_language(heard, DEFAULT_LANGUAGE) or heard):
            raise DataError(
                f"By its name, {text} is in {name_of(named)}, but the recogniser hears {name_of(heard)}. "
                f"If it is a translation, move it away. Otherwise add language={named}"
            )
        return named or heard

    def _heard_language(self, phrases: Sequence[Phrase]) -> str | None:
        if not (path := self._path_for("language")).exists():
            if not self.settings.recognizer or not self.listener().languages():
                return None
            windows = list(windows_of(phrases))
            spread = windows[len(windows) // (2 * WINDOWS_FOR_LANGUAGE) :: -(-len(windows) // WINDOWS_FOR_LANGUAGE)]
            heard = Counter(map(self.listener().detect_language, self._waves("Telling the language", spread)))
            write_text(path, heard.most_common(1)[0][0])
        return path.read_text(encoding="utf-8")

    def _hear(self, phrases: Sequence[Phrase], language: str) -> list[Heard]:
        path, known = self._path_for("heard", language), {}
        for line in path.read_bytes().splitlines() if path.exists() else ():
            with suppress(ValueError):  # a line that an interruption cut short
                window, heard = json.loads(line)
                known[window] = [Heard(*item) for item in heard]
        windows = {repr([astuple(phrase) for phrase in window]): window for window in windows_of(phrases)}
        if waiting := {key: own for key, own in windows.items() if key not in known and _fits(own)}:
            if not (listener := self.listener()).knows(language):
                raise UserError(
                    f"recognizer={self.settings.recognizer} does not know the language {language}. Name one that does, "
                    "or give subtitles and recognizer=null."
                )
            waves = self._waves("Listening", list(waiting.values()))
            with path.open("a") as file:
                for (key, window), wave in zip(waiting.items(), waves, strict=True):
                    spans = [(phrase.start - window[0].lead, phrase.end - window[0].lead) for phrase in window]
                    known[key] = listener.hear_phrases(wave, spans, language)
                    print(f"\n{json.dumps([key, list(map(astuple, known[key]))])}", end="", file=file, flush=True)
        return [heard for key, window in windows.items() for heard in known.get(key, [Heard()] * len(window))]

    def _waves(self, title: str, windows: Sequence[Sequence[Phrase]]) -> Iterator[np.ndarray]:
        """Yields what the recogniser is given."""
        spans = [(window[0].lead, min(window[-1].tail, window[0].lead + WINDOW_SECONDS[1])) for window in windows]
        for wave in self._read(title, spans, self.listener().rate):
            yield wave * np.float32(HEARD_PEAK / max(peak_of(wave), 1e-4))

    def _read(self, title: str, spans: Sequence[Span], rate: int) -> Iterator[np.ndarray]:
        with progress(title, len(spans)) as advance:
            for wave in self.container.waves(spans, rate):
                yield wave
                advance()

    def _path_for(self, kind: str, language: str = "") -> Path:
        return self.folder / f"{kind}_{short_digest(f'{self.settings.recognizer} {language}'.encode())}"


def clock(seconds: float) -> str:
    """Returns a time as a player shows it, such as 1:02:03 or 2:03."""
    minutes, rest = divmod(int(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}" if minutes >= 60 else f"{minutes}:{rest:02}"


def _is_within(phrase: Phrase, music: np.ndarray) -> bool:
    return bool(music[int(phrase.lead / MUSIC_STEP) : ceil(phrase.tail / MUSIC_STEP)].any())


def _fits(window: Sequence[Phrase]) -> bool:
    return window[-1].tail - window[0].lead <= WINDOW_SECONDS[1]
