"""The length of a new run: as given, or from its epochs, or from its budget of time."""

import logging
import math
import time
from bisect import bisect_right
from dataclasses import replace

from tts_trainer.engine.startup.pace import Pace, spoken_time
from tts_trainer.engine.startup.rehearsal import rehearse
from tts_trainer.engine.startup.timing import measured_pace
from tts_trainer.engine.state.run import Run
from tts_trainer.engine.step.building import build_stepper
from tts_trainer.errors import ConfigError

logger = logging.getLogger(__name__)

MEASURED_SHARE = {"budget": 0.06, "estimate": 0.01}  # of the run's time
LONGEST_MEASURING = {"budget": 120.0, "estimate": 8.0}  # seconds
WORTH_MEASURING = 120.0  # seconds. For a shorter run, the rehearsal's own times will do
MOST_STEPS = 10**8


def with_chosen_length(run: Run, began: float) -> tuple[Run, Pace | None]:
    """Rehearses a new run, and settles its `max_steps` and `schedule_steps`. The same on every rank."""
    trainer, steps = run.config.trainer, _steps_asked_for(run)
    budget = float(trainer.budget) if trainer.budget and trainer.schedule_steps == "auto" else None
    if trainer.budget and not budget and run.config.origin.names("trainer.budget"):
        raise ConfigError("trainer.budget chooses trainer.schedule_steps. Give one of them.")
    pace = rehearse(run) if trainer.rehearse or budget else None
    if pace and (budget or pace.seconds_for(run, steps) > WORTH_MEASURING):
        purpose, whole = ("budget", budget) if budget else ("estimate", pace.seconds_for(run, steps))
        pace = measured_pace(run, pace, min(MEASURED_SHARE[purpose] * whole, LONGEST_MEASURING[purpose]))
    if pace and budget:
        steps = min(steps, _steps_within(run, pace, budget, max(run.group.gather(time.time() - began))))

    schedule_steps = steps if trainer.schedule_steps == "auto" else trainer.schedule_steps
    origin = replace(run.config.origin, replaced_steps=None if steps == trainer.max_steps else trainer.max_steps)
    trainer = replace(trainer, max_steps=steps, schedule_steps=schedule_steps)
    config = replace(run.config, trainer=trainer, origin=origin)
    stepper = build_stepper(config, run.stepper.replicas, run.group, schedule_steps)
    return replace(run, config=config, stepper=stepper), pace


def _steps_asked_for(run: Run) -> int:
    """The fewest that any of the user's limits allows. Without one, the fewest that the recipe's allow."""
    trainer, origin = run.config.trainer, run.config.origin
    limits = {"trainer.max_steps": trainer.max_steps}
    if trainer.max_epochs:
        limits["trainer.max_epochs"] = math.ceil(trainer.max_epochs * run.plan.steps_per_epoch)
    # A budget gives way only to a limit on the command line, and not to one in a recipe.
    own = [steps for key, steps in limits.items() if (key in origin.given if trainer.budget else origin.names(key))]
    if own:
        return min(own)
    if trainer.schedule_steps != "auto":
        return trainer.max_steps
    return MOST_STEPS if trainer.budget else trainer.max_steps if origin.whole else min(limits.values())


def _steps_within(run: Run, pace: Pace, budget: float, spent: float) -> int:
    fewest = len(run.stepper.timeline.phases)  # a step for each
    left = budget - spent + min(pace.steps) / 2  # to the nearest step, which can take minutes on a CPU
    fitting = bisect_right(range(fewest, MOST_STEPS), left, key=lambda steps: pace.seconds_for(run, steps))
    if not fitting:
        needed = spoken_time(spent + pace.seconds_for(run, fewest))
        logger.warning("trainer.budget is too short: the start and one step in each phase take %s.", needed)
    return fewest + max(0, fitting - 1)
