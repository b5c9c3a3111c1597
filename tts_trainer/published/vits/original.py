"""The original VITS: G_<step>.pth, with D_<step>.pth and config.json if they lie beside it."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tts_trainer.errors import UserError
from tts_trainer.published.files import read_json, read_torch_file
from tts_trainer.published.styletts2.keys import SYMBOLS as STYLETTS2_SYMBOLS
from tts_trainer.published.vits.layout import VoiceSettings, under, vits_voice
from tts_trainer.text.tokenizer import Tokenizer
from tts_trainer.voice_files import StoredVoice

logger = logging.getLogger(__name__)
SYMBOLS = "_" + STYLETTS2_SYMBOLS[1:]  # StyleTTS 2 took this table, and changed only the blank


def recognises(contents: Mapping[str, Any]) -> bool:
    return any(key.endswith("enc_p.emb.weight") for key in contents.get("model", ()))


def read(path: Path, contents: Mapping[str, Any]) -> StoredVoice:
    generator = under("module.", contents["model"]) or contents["model"]
    config = read_json(path.with_name("config.json"))
    if not config:
        logger.warning("No config.json lies beside %s, so the paper's audio and text settings are assumed.", path)
    data, model, symbols = config.get("data", {}), config.get("model", {}), config.get("symbols", SYMBOLS)
    if len(symbols) != len(generator["enc_p.emb.weight"]) or not data.get("add_blank", True):
        raise UserError(
            f'{path} was trained without blanks, or on other symbols than the original\'s. List them as "symbols" in '
            "a config.json beside it."
        )
    phonemic = "english_cleaners" in "".join(data.get("text_cleaners", ["english_cleaners2"]))
    partner = path.with_name(f"D{path.name[1:]}")
    discriminators = read_torch_file(partner)["model"] if path.name.startswith("G_") and partner.is_file() else {}
    voice_settings = VoiceSettings(
        Tokenizer("espeak" if phonemic else "characters", "en-us", "blanks", tuple(symbols), normalize=phonemic),
        data.get("sampling_rate", 22050),
        strides=model.get("upsample_rates"),
        dilations=model.get("resblock_dilation_sizes"),
        window_length=data.get("win_length"),
    )
    return vits_voice(generator, discriminators, voice_settings)
