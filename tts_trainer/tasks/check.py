"""`check`: run the check that precedes every training, and report on it."""

import logging
from collections.abc import Callable

from tts_trainer.config.settings import TrainConfig
from tts_trainer.data.check.survey import Survey
from tts_trainer.data.resources import own_task
from tts_trainer.data.texts import texts_to_read_aloud
from tts_trainer.engine.startup.corpus import corpus_request
from tts_trainer.engine.startup.init_from import open_initial
from tts_trainer.errors import ConfigError
from tts_trainer.evaluation.listening import listen
from tts_trainer.evaluation.recognizer import Recognizer
from tts_trainer.evaluation.strangers import find_second_voices, find_strangers, load_encoder
from tts_trainer.outputs import CORPUS_REPORT, Output, check_corpus_outputs
from tts_trainer.text.tokenizer import Tokenizer

logger = logging.getLogger(__name__)


def check(config: TrainConfig) -> None:
    """Raises DataError exactly when `train` would refuse the corpus. The tasks of a launcher each take a part."""
    output = Output("report", config.report, CORPUS_REPORT)
    check_corpus_outputs(config.data, output, inputs={"init_from": config.init_from})
    report = output.path if config.report else None
    base = None
    if config.init_from:
        config, initial = open_initial(config)
        base = initial.description
    request, (task, tasks) = corpus_request(config, base, {}), own_task()
    if config.data.extra_texts and not request.data.extra_texts:  # they are a teacher's
        texts_to_read_aloud(config.data, Tokenizer.starting(config.text, request.tokenizer))
    if report and request.limits.text_only:
        raise ConfigError("This recipe trains on text alone, for which there is no report. Remove report=.")
    try:
        request.check(report, None if task or request.limits.text_only else _listener(config), task, tasks)
    finally:
        if not (report or task or request.limits.text_only):
            logger.info("For every finding, plots and clips to listen to, add report=report.json")
    if not task:
        logger.info("The corpus is ready to train on.")


def _listener(config: TrainConfig) -> Callable[[Survey], None]:
    """Loads the models at once, so that a mistake in their names shows before the corpus is read."""
    name = config.recognizer if config.listen else None
    recognizer = Recognizer(name, config.text.settled().language) if name else None
    encoder = load_encoder(config.speaker_encoder) if config.listen else None

    def run(survey: Survey) -> None:
        if recognizer:
            listen(survey, recognizer)
        if encoder:
            find_strangers(survey, encoder.embed)
        if config.data.path and (encoder or not config.listen):
            find_second_voices(survey, config.speaker_encoder)

    return run
