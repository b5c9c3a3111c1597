"""What a run takes over from the voice that it starts from."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from tts_trainer.config.settings import TrainConfig
from tts_trainer.contract import InputLimits
from tts_trainer.text.tokenizer import Tokenizer
from tts_trainer.voice_files import VoiceDescription

SPEAKER_WIDTH = "speaker_channels"  # in a model's config, 0 means that it has no speaker table


def inherit(config: TrainConfig, base: VoiceDescription) -> TrainConfig:
    """The architecture, audio settings and token convention of a voice of the same family."""
    if base.family != config.family:
        return config
    model = base.model if _speakers_with_rows(base) else _widened(base.model, config.model.get(SPEAKER_WIDTH, 0))
    text = replace(config.text, frontend=base.tokenizer["frontend"], convention=base.tokenizer["convention"])
    audio = {**base.audio, "sample_rate": config.init_sample_rate or base.audio["sample_rate"]}
    return replace(config, size=None, model=model, audio=audio, text=text)


def inherited_tables(base: VoiceDescription | None, limits: InputLimits) -> dict[str, Any]:
    """For the corpus check, so that the rows of the voice's tables keep their ids."""
    if base is None:
        return {}
    speakers = _speakers_with_rows(base) if limits.multi_speaker else ()
    return {"tokenizer": Tokenizer.from_dict(base.tokenizer), "speakers": speakers}


def _speakers_with_rows(base: VoiceDescription) -> Sequence[str]:
    return base.speakers if base.model.get(SPEAKER_WIDTH) != 0 else ()


def _widened(spec: Mapping[str, Any], width: int) -> dict[str, Any]:
    """The same single-speaker model, with a speaker input wherever it can take one."""
    parts = {key: _widened(value, width) for key, value in spec.items() if isinstance(value, Mapping)}
    return {**spec, **parts, **({SPEAKER_WIDTH: width} if SPEAKER_WIDTH in spec else {})}
