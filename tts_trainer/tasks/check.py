"""`check`: run the check that precedes every training, and report on it."""

import logging
from functools import partial

from tts_trainer.config.settings import TrainConfig
from tts_trainer.data.corpus import check_corpus, prepare_corpus
from tts_trainer.data.settings import full_path
from tts_trainer.engine.startup.inheritance import inherit, inherited_tables
from tts_trainer.engine.startup.setup import input_limits
from tts_trainer.errors import ConfigError
from tts_trainer.evaluation.listening import listen
from tts_trainer.evaluation.recognizer import Recognizer
from tts_trainer.published import open_voice

logger = logging.getLogger(__name__)


def check(config: TrainConfig) -> None:
    """Raises DataError exactly when `train` would refuse the corpus."""
    report = full_path(config.report) if config.report else None
    if report and report.suffix.lower() not in (".json", ".html"):
        raise ConfigError(f"report={config.report} must name a .json or .html file, such as report=report.json")
    base = open_voice(config.init_from).description if config.init_from else None
    config = inherit(config, base) if base else config
    limits = input_limits(config)
    if limits.text_only:
        if report:
            raise ConfigError("This recipe trains on text alone, for which there is no report. Remove report=.")
        logger.info("%d texts are ready to train on.", len(prepare_corpus(config.data, config.text, limits).train))
        return
    listener = (
        partial(listen, recognizer=Recognizer(config.recognizer, config.text.language)) if config.listen else None
    )
    try:
        check_corpus(
            config.data, config.text, limits, **inherited_tables(base, limits), report=report, further_check=listener
        )
    finally:
        if not report:
            logger.info("For every finding, plots and clips to listen to, add report=report.json")
    logger.info("The corpus is ready to train on.")
