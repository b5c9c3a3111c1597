"""The corpus of a run: checked, with the tables of the voice that it continues, and compared with the stored one."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tts_trainer.config.settings import TrainConfig
from tts_trainer.data.corpus import Corpus, prepare_corpus
from tts_trainer.engine.startup.inheritance import inherited_tables
from tts_trainer.engine.startup.resume import advice_on_resuming
from tts_trainer.engine.startup.setup import input_limits
from tts_trainer.errors import DataError
from tts_trainer.voice_files import VoiceDescription


def open_corpus(
    config: TrainConfig, base: VoiceDescription | None, stored: Mapping[str, Any], report_dir: Path | None
) -> Corpus:
    """`base` is the voice of the checkpoint `stored`, or of init_from. A new run has an empty `stored`."""
    limits = input_limits(config)
    corpus = prepare_corpus(config.data, config.text, limits, **inherited_tables(base, limits), report_dir=report_dir)
    if stored and stored["corpus"] != corpus.fingerprint:
        raise DataError(
            "The corpus has changed since this run began: its clips, transcripts, speakers or validation split differ. "
            + advice_on_resuming(config, "it")
        )
    return corpus
