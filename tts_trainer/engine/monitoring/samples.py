"""The samples of a save: each of the corpus's speakers says the same few sentences, under each condition's names."""

import re
from collections.abc import Collection, Iterable

import numpy as np

from tts_trainer.engine.monitoring.validation import Validator
from tts_trainer.engine.state.run import Run
from tts_trainer.errors import TrainerError, UserError
from tts_trainer.voice_files import Variant

TEXTS_FILE = "texts.txt"  # written last, so it marks a complete folder


def sampled_variants(run: Run) -> list[tuple[str, Variant]]:
    own = set(run.corpus.own_speakers)
    variants = [(name, variant) for name, variant in run.description.variants().items() if variant.speaker in own]
    return variants[: run.config.log.sample_speakers]


def speak_samples(run: Run, most: int | None = None) -> dict[str, np.ndarray]:
    """Returns the waves by their files' stems, for at `most` so many speakers and texts."""
    waves, stems = {}, _file_stems(run.description.variants())
    with Validator(run).evaluating(), run.saved_voice() as voice:
        for name, (speaker, chosen) in [] if voice.model.reason_it_cannot_speak() else sampled_variants(run)[:most]:
            for number, (text, language) in enumerate(run.corpus.sample_texts[:most], start=1):
                run.heartbeat.beat()
                try:
                    waves[f"{stems[name]}_{number}"] = voice.synthesize(
                        text, speaker, language=language, markdown=False, **chosen
                    )
                except UserError:
                    raise
                except TrainerError as error:  # its advice is for a finished voice
                    raise _diverged(run) from error
    return waves


def write_samples(run: Run) -> dict[str, np.ndarray]:
    waves, folder = speak_samples(run), run.folder.samples_of(run.step)
    folder.mkdir(parents=True, exist_ok=True)
    for name, wave in waves.items():
        run.voice().write(folder / f"{name}.wav", wave)
    (folder / TEXTS_FILE).write_text("".join(f"{text}\n" for text, _ in run.corpus.sample_texts), encoding="utf-8")
    return waves


def prune_samples(run: Run, kept: Collection[int]) -> None:
    numbers = range(1, len(run.corpus.sample_texts) + 1)
    names = {f"{stem}_{number}.wav" for stem in _file_stems(run.description.variants()).values() for number in numbers}
    run.folder.prune_samples(kept, {TEXTS_FILE, *names})


def _file_stems(speakers: Iterable[str]) -> dict[str, str]:
    """Two names that differ only where a file name cannot are told apart by the speaker's id."""
    names: dict[str, str] = {}
    for index, speaker in enumerate(speakers):
        stem = re.sub(r"[^\w-]", "_", speaker)[:60]
        while stem in names:
            stem += f"-{index}"
        names[stem] = speaker
    return {speaker: stem for stem, speaker in names.items()}


def _diverged(run: Run) -> TrainerError:
    when, then = "after the rehearsal's updates", ""
    if run.step:
        when, then = f"at step {run.step}", f", and delete {run.checkpoints.path_of(run.step)} or use another run_dir"
    return TrainerError(
        f"The model speaks non-finite samples {when}, so training has diverged. Lower optimizer.lr, which is "
        f"{run.config.optimizer.lr:g}{then}."
    )
