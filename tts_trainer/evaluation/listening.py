"""Finding the clips whose transcript does not match their audio."""

from tts_trainer.console import track
from tts_trainer.data.check.findings import quote
from tts_trainer.data.check.survey import Survey
from tts_trainer.evaluation.recognizer import Recognizer, count_errors

SUSPECT_RATE = 0.25  # of characters; a recogniser's own slips mostly stay below


def listen(survey: Survey, recognizer: Recognizer) -> None:
    """Add a finding for each suspect clip, the worst first."""
    suspects = []
    for utterance in track(survey.utterances, "Listening to the clips"):
        row = utterance.row
        assert row.audio
        language = utterance.language or survey.tokenizer.language
        heard = recognizer.hear(survey.cache.load(utterance.facts.entry, row.audio), survey.cache.sample_rate, language)
        errors = count_errors(row.text, heard, language)
        rate = errors.wrong_characters / max(1, errors.characters, errors.wrong_characters)
        if rate >= SUSPECT_RATE:
            suspects.append((rate, row, heard))
    for rate, row, heard in sorted(suspects, key=lambda suspect: -suspect[0]):
        cause = f"{rate:.0%} of the characters differ. Heard {quote(heard)}, but it is written {quote(row.text)}."
        survey.findings.on_row(row, "misheard", cause)
