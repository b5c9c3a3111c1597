"""What a person is told when a run ends: its voice's step, whether it is understood, and what to do next."""

import logging
from statistics import fmean

from tts_trainer.build import targets_in
from tts_trainer.config.recipes import rerun_command
from tts_trainer.console import quoted, working_on
from tts_trainer.engine.monitoring.panel import Panel
from tts_trainer.engine.state.run import Run
from tts_trainer.engine.state.scoreboard import Standings
from tts_trainer.evaluation.judges import Judges
from tts_trainer.evaluation.ratings import merits
from tts_trainer.evaluation.recognizer import Errors
from tts_trainer.voice import Voice

logger = logging.getLogger(__name__)
CLOSE_TO_THE_RECORDINGS = 0.5  # of merit
AMPLE_MINUTES = 60  # of speech for each speaker
MANY_EPOCHS = 50  # with fewer, a voice has not used up the speech that it has
HARD_TO_UNDERSTAND = 0.15  # more wrong characters than in the recordings. The measured voices have under 0.07 more
UNKNOWN_LANGUAGE = 0.5  # of wrong characters in the recordings
NOT_HEARD = "It is not known whether the voice can be understood: listen to it, and run `evaluate`."


def log_end(run: Run, unfinished: str, step: int) -> None:
    """`unfinished` says why a run stopped short of its length, and `step` is that of the weights in voice/."""
    config, skips = run.config, run.stepper.skips
    finished = run.step >= config.trainer.max_steps
    logger.info(
        "%s at step %d. Updates skipped: %d for non-finite values, %d for fp16 overflows.",
        *("Finished" if finished else unfinished, run.step, skips.non_finite, skips.overflows),
    )
    if reason := run.stepper.replicas.primary.model.reason_it_cannot_speak():
        logger.info("%s", reason)
        return
    heard = _recognition_errors(run, step, may_listen=finished)
    logger.info("%s", _advice(run, heard))
    logger.info("The run's voice is that of step %d%s.", step, "" if step == run.step else ", which scored best")
    text, language = run.corpus.sample_texts[0]
    text = text.replace('"', "")  # no quoting carries these through both cmd.exe and Windows PowerShell
    values = {"voice": config.run_dir, "text": text, "speaker": run.corpus.own_speakers[0]}
    values |= {"language": language} if language and language != run.corpus.tokenizer.language else {}
    arguments = " ".join(f"{key}={quoted(value)}" for key, value in values.items())
    lines = [
        f"Listen:       {run.folder.samples_of(step)}",
        f"Synthesise:   python -m tts_trainer synthesize {arguments} out=speech.wav",
    ]
    if isinstance(recordings := config.data.validation_path or config.data.path, str):
        sources = " ".join(map(quoted, [f"voice={config.run_dir}", f"data.path={recordings}"]))
        lines.append(f"Compare:      python -m tts_trainer evaluate {sources} report=scores.json")
    if config.logger.get("tensorboard"):
        lines.append(f"Curves:       tensorboard --logdir {quoted(str(run.folder.tensorboard))}")
    if not finished:
        lines.append(f"Train on:     python -m tts_trainer {quoted(f'run_dir={config.run_dir}')}")
    elif step == run.step:
        longer = "trainer.budget=8h" if config.trainer.fill_budget else f"trainer.max_steps={2 * run.step}"
        lines.append(f"Train longer, from the start: {rerun_command(config, longer)}")
    if config.data.path is None:
        lines.append(
            f"Your own recordings: python -m tts_trainer recipe={config.recipe} data.path=my_corpus run_dir=runs/mine"
        )
    logger.info("\n".join(lines))


def _recognition_errors(run: Run, step: int, may_listen: bool) -> tuple[Errors, Errors] | None:
    """Returns the errors in the voice of `step` and in the recordings, if they are known.

    Scoring often has no time for the recogniser. A run that was scored without it has it hear a few sentences now.
    """
    config, ratings = run.config, (run.scoreboard.steps.get(step, []), run.scoreboard.recordings)
    is_unheard = run.scoreboard.steps and not any(rating.errors for rating in ratings[0])
    if may_listen and is_unheard and config.recognizer and config.data.path:  # the demo downloads no recogniser
        try:
            with working_on("listening to the voice"), run.heartbeat.while_alive():
                judges = Judges(config.recognizer, False, None, run.corpus.tokenizer.language)
                for reason in judges.missing.values():
                    logger.warning("%s", reason)
                allow = [*config.allow, *targets_in(config.model), run.corpus.tokenizer.frontend]
                ratings = Panel(run, judges, run.heartbeat.beat).rate_a_few(Voice.load(run.folder.path, allow=allow))
        except Exception as error:  # the run is saved, and has not failed
            logger.warning("The recogniser could not hear the voice. %r", error)
    spoken, recorded = (sum((rating.errors for rating in each if rating.errors), Errors()) for each in ratings)
    return (spoken, recorded) if spoken.characters and recorded.character_rate < UNKNOWN_LANGUAGE else None


def _advice(run: Run, heard: tuple[Errors, Errors] | None) -> str:
    understood = NOT_HEARD
    if heard:
        spoken, recorded = (errors.character_rate for errors in heard)
        understood = f"A recogniser mishears {spoken:.0%} of its characters, and {recorded:.0%} of the recordings'."
        if spoken - recorded > HARD_TO_UNDERSTAND:
            return (
                f"The voice is hard or impossible to understand. {understood}\n"
                "It needs more steps, more speech or truer transcripts. recipe=kokoro_finetune needs the least speech."
            )
    if len((standings := run.standings()).merits) > 1:
        return f"{_by_the_voice(run, standings)}\n{understood}"
    return f"The voice was scored too seldom to tell whether more steps would help.\n{understood}"


def _by_the_voice(run: Run, standings: Standings) -> str:
    board, best, last = run.scoreboard, standings.best, standings.last
    minutes = run.corpus.recorded_seconds / 60 / len(run.corpus.own_speakers)
    more_speech = f"More speech than its {minutes:.1f} min a speaker would help more than more steps."
    epochs = run.step / run.plan.steps_per_epoch
    is_short = minutes < AMPLE_MINUTES and epochs >= MANY_EPOCHS
    if standings.is_better(best, last):
        advice = f"Over-trained: step {best} sounds better than step {last}.{_use(run, best)}"
        return f"{advice}\n{more_speech}" if is_short else advice
    earlier = [step for step in standings.merits if step <= 2 * last / 3] or [min(standings.merits)]
    if all(standings.is_better(last, step) for step in earlier):
        return f"Still improving: step {last} sounds better than step {earlier[-1]}, so a longer run should help."
    recorded, spoken = map(fmean, merits([board.recordings, board.steps[best]]))
    if recorded - spoken <= CLOSE_TO_THE_RECORDINGS:  # by the means: a wide interval is no reason to reassure
        return "Levelled off, close to the recordings. Let your ears decide."
    if is_short:
        return f"Short of speech: the voice has levelled off below the recordings. {more_speech}"
    if epochs < MANY_EPOCHS:
        return f"Not there yet: the voice is below the recordings after only {epochs:.1f} epochs. Train longer."
    return "Levelled off below the recordings. Check them with `check listen=true`, or try a larger model."


def _use(run: Run, step: int) -> str:
    path = run.checkpoints.path_of(step)
    return f" Use {quoted(f'voice={path}')}" if path.exists() and not run.config.scoring.restore_best else ""
