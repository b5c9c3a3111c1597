"""`align`: write the durations that a run's aligner finds in a corpus, and TextGrids of them."""

import json
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from tts_trainer.build import build, parse, trusted_resolver
from tts_trainer.config.settings import TrainConfig
from tts_trainer.console import track
from tts_trainer.contract import Fresh, Objective
from tts_trainer.data.clips import Clip
from tts_trainer.data.corpus import Corpus
from tts_trainer.engine.startup.corpus import corpus_request
from tts_trainer.errors import DataError, UserError
from tts_trainer.files import atomic_write
from tts_trainer.outputs import ALIGNMENTS, Output, check_corpus_outputs, file_stems
from tts_trainer.published import open_voice
from tts_trainer.randomness import seeded
from tts_trainer.speaking.timings import write_textgrid
from tts_trainer.text.tokenizer import Tokenizer
from tts_trainer.voice import choose_device
from tts_trainer.voice_files import StoredVoice, VoiceDescription

logger = logging.getLogger(__name__)
# What a run's data settings say of its own corpus only. Those that prepare the audio hold for any.
_OTHER_CORPUS: dict[str, Any] = {"validation_path": None, "without_speakers": []}


@dataclass
class Request:
    voice: str | None
    out: str
    device: str
    allow: list[str]
    data: dict[str, Any]


def align(config: Mapping[str, Any]) -> None:
    request = parse(Request, config)
    if request.voice is None:
        raise UserError("Say which run aligns, such as voice=runs/mine data.path=my_corpus out=aligned.")
    stored, out = open_voice(request.voice, for_training=True), Output("out", request.out, ALIGNMENTS)
    if not stored.run:
        raise UserError(f"{request.voice} has no aligner. Give a run folder that has its checkpoints, or a checkpoint.")
    given = request.data | _OTHER_CORPUS if request.data["path"] else {k: v for k, v in request.data.items() if v}
    settings = parse(TrainConfig, stored.run["config"]).updated("data", **given, sampling={}, max_excluded=1.0)
    check_corpus_outputs(settings.data, out, inputs={"voice": request.voice})
    device, voice = choose_device(request.device), stored.description
    objective = _objective(stored, settings, request.allow).to(device).eval()
    corpus = corpus_request(settings.updated("data", extra_texts=None), voice, {}).open()
    _require_known(corpus, voice)

    found = [split[index] for split in (corpus.train, corpus.validation) for index in range(len(split))]
    found.sort(key=lambda clip: clip.source[:2])
    clips = dict(zip(file_stems([clip.source for clip in found]), found, strict=True))
    for name in [name for name, clip in clips.items() if max(clip.tokens) >= len(voice.tokenizer["symbols"])]:
        logger.warning("Left out %s, which has a symbol that the voice lacks.", clips.pop(name).name)
    recorded = {name: {"text": clip.text, "recording": clip.entry.digest} for name, clip in clips.items()}
    with out.continuing(stored.weights, recorded), atomic_write(out.path / "durations.jsonl") as listing:
        for name, clip in track(list(clips.items()), "Aligning"):
            batch = corpus.train.reader.read([clip if clip.speaker < len(voice.speakers) else clip._replace(speaker=0)])
            with torch.no_grad(), seeded(device, 0):  # alone, so that no other clip changes it
                frames = objective.aligned_durations(batch.to(device))
            if frames is None:
                raise UserError(f"{request.voice} has no trained aligner that can align a corpus.")
            row = _row(name, clip, corpus, frames[0, : len(clip.tokens)].tolist())
            listing.write(f"{json.dumps(row)}\n".encode())
            if not (path := out.path / f"{name}.TextGrid").exists():  # it may have been corrected since
                edges = row["start"] + np.cumsum([0, *row["durations"]]) * row["frame_seconds"]
                span = clip.source.start, clip.source.start + clip.entry.samples / corpus.limits.sample_rate
                write_textgrid(path, corpus.tokenizer, clip.text, clip.language, clip.tokens, edges.clip(*span), span)
    logger.info("Wrote the durations and the TextGrids of %d clip(s) to %s.", len(clips), request.out)


def _objective(stored: StoredVoice, settings: TrainConfig, allow: list[str]) -> Objective:
    """Builds the run's objective, without a pretrained network that only its losses need."""
    voice, resolve = stored.description, trusted_resolver(allow)
    Tokenizer.from_dict(voice.tokenizer, resolve)  # it may name a front end of one's own
    with seeded(torch.device("cpu"), 0):
        facts = {**voice.facts(), "model": voice.build_model(resolve), "limits_only": True}
        objective: Objective = build(settings.objective, "objective", facts, resolve)
    objective.note_fresh(Fresh(**stored.run["fresh"]))
    if untrained := [name for name in voice.untrained if name not in objective.left_untrained()]:
        raise UserError(f"This run has not yet learnt {', '.join(untrained)}, which aligning needs. Let it go on.")
    shapes = {name: tensor.shape for name, tensor in objective.state_dict().items()}
    fitting = {name: tensor for name, tensor in stored.weights.items() if shapes.get(name) == tensor.shape}
    if missing := sorted(shapes.keys() - stored.weights.keys()):
        raise UserError(f"This checkpoint lacks {len(missing)} of its run's weights, such as {missing[0]}.")
    objective.load_state_dict(fitting, strict=False)  # a head on the pretrained network has another width without it
    return objective


def _require_known(corpus: Corpus, voice: VoiceDescription) -> None:
    for column, names in voice.named_conditions.items():
        if new := corpus.labels.get(column, [])[len(names) :]:
            raise DataError(f"The voice has no {column} {new[0]!r}. Leave such clips out of the list.")
    if new := list(corpus.speakers[len(voice.speakers) :]):
        logger.warning("Aligning %d speaker(s) that the voice lacks as its first, such as %s.", len(new), new[0])


def _row(name: str, clip: Clip, corpus: Corpus, durations: list[int]) -> dict[str, Any]:
    """`start` is the time in the recording at which the first frame begins. Added silence makes it negative."""
    limits = corpus.limits
    return {
        "name": name,
        "audio": clip.source.path,
        "speaker": corpus.speakers[clip.speaker],
        "text": clip.text,
        "start": clip.source.start + (clip.entry.cut[0] - limits.edge_samples) / limits.sample_rate,
        "frame_seconds": limits.hop_length / limits.sample_rate,
        "tokens": clip.tokens,
        "symbols": [corpus.tokenizer.symbols[token] for token in clip.tokens],
        "durations": durations,
    }
