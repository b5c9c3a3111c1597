"""Validating a stored run without training it."""

import logging

from tts_trainer.config.settings import TrainConfig
from tts_trainer.console import working_on
from tts_trainer.engine.loop.allowance import Allowance
from tts_trainer.engine.loop.callbacks import build_callbacks
from tts_trainer.engine.loop.module import run_validation
from tts_trainer.engine.loop.scoring import VoiceScorer
from tts_trainer.engine.loop.validation import VALIDATION, Validator
from tts_trainer.engine.startup.assembly import opened_run
from tts_trainer.engine.state.run_folder import RunFolder
from tts_trainer.errors import UserError

logger = logging.getLogger(__name__)


def validate_alone(config: TrainConfig) -> dict[str, float]:
    """On one device, with the config's callbacks. It writes nothing into the run, which may be training."""
    if not config.init_from and not any(RunFolder(config.run_path).checkpoints.glob("*.ckpt")):
        raise UserError(
            f"{config.run_dir} has no checkpoint to validate. Give run_dir=RUN, or a recipe with init_from= and "
            "data.path=."
        )
    with working_on("opening the run"), opened_run(config) as run:
        if not (clips := len(run.corpus.validation)):
            raise UserError(
                "The corpus has no validation clips. To validate these weights on a list of your own, give "
                "init_from=, another run_dir and data.validation_path=."
            )
        unused = run.stepper.replicas.primary.left_untrained()
        if untrained := [name for name in run.voice().description.untrained if name not in unused]:
            logger.warning("These weights have not learnt %s, which the figures depend on.", ", ".join(untrained))
        what = f"step {run.step} of {config.run_dir}" if run.step else config.init_from
        logger.info("Validating %s, on %d clip(s).", what, clips)
        scores = run_validation(run, build_callbacks(run.config))
        validator = Validator(run.stepper, run.corpus, float(run.config.batch.seconds), run.heartbeat.beat)
        with working_on("scoring the voice"):
            scores |= VoiceScorer(run, validator, (), Allowance(0, 0, None, None)).score_alone()
    return {VALIDATION + name: value for name, value in scores.items()}
