"""The choices of the recipe vits_finetune.

A default has evidence: it is either measured here, or the source's own procedure on a checkpoint with all its networks.
"""

from collections.abc import Mapping

from tts_trainer.contract import Situation
from tts_trainer.errors import DataError

LEAST_SECONDS = 90  # with no teacher. A new decoder was understood after 1.9 minutes, and not after 20 s
LEAST_TAUGHT_SECONDS = 45  # to train on with a teacher, which has not been measured with less
LEAST_FOREIGN_SECONDS = 8 * 60  # for another language, which has not been measured with much less
AMPLE_SECONDS = 20 * 60
FEWEST_STEPS, LEAST_BUDGET = 1000, 30 * 60  # that are worth a teacher
Chosen = Mapping[str, str]  # topic -> option
Choice = tuple[str, str]  # an option, and the reason


class FinetuneChoices:
    """Has a method for each topic. The options' values are in the recipe."""

    def __init__(self, situation: Situation) -> None:
        self.situation = situation
        self.lacks_posterior = any(prefix.startswith("posterior_encoder") for prefix in situation.untrained)
        self.is_whole = not self.lacks_posterior and "discriminators" in situation.networks
        before, now = (name.partition("-")[0] for name in (situation.voice_language, situation.corpus_language))
        self.is_new_language = before != now

    def objective(self, _: Chosen) -> Choice:
        situation = self.situation
        if situation.objective.get("discriminators") is not None:
            if situation.is_given("objective.discriminators"):
                return "adversarial", "you chose discriminators"
            if self.is_whole and situation.on_gpu:
                return "adversarial", "the checkpoint has all its networks, so it trains on as it was trained"
        if situation.is_given("model.decoder", "objective._target_", "objective.catch_up", "optimizer.frozen"):
            return "adversarial", "you chose the decoder or what trains. This is slow on a CPU"
        if self.is_whole:
            return "new_decoder", "the paper's training needs a GPU and discriminators"
        return "new_decoder", "the voice lacks networks that the paper's training needs"

    def teacher(self, chosen: Chosen) -> Choice:
        """Also stops a run that has too little speech for the method that it would take, unless it is a trial."""
        option, reason = self._teacher(chosen)
        situation, seconds = self.situation, self.situation.corpus_seconds
        if self.is_new_language and seconds < LEAST_FOREIGN_SECONDS:
            shortage = (
                f"The voice is marked as {situation.voice_language}, and the corpus is {situation.corpus_language}. "
                f"Learning a language has been measured from ten minutes of speech, and this is {seconds / 60:.1f}. "
                "Record more, or set init_from to a voice of that language, which needs two."
            )
        elif seconds < (LEAST_TAUGHT_SECONDS if option == "kokoro" else LEAST_SECONDS):
            shortage = (
                f"From {seconds:.0f} s of speech, this voice may not be understood. Record two minutes or more, or "
                "take recipe=kokoro_finetune, without init_from, which has worked from 20 s."
            )
            if option == "none" and seconds >= LEAST_TAUGHT_SECONDS:
                shortage += f" A teacher would help, but {reason}."
        else:
            return option, reason
        if situation.max_steps >= FEWEST_STEPS:
            raise DataError(f"{shortage} To try all the same, add choices.teacher={option}.")
        return option, f"{reason}. {shortage}"

    def _teacher(self, chosen: Chosen) -> Choice:
        situation, seconds = self.situation, self.situation.corpus_seconds
        if situation.is_given("teacher.recipe", "teacher.voice", "data.extra_texts"):
            return "kokoro", "you named a teacher, or texts for one"
        if chosen["objective"] != "new_decoder" or seconds > AMPLE_SECONDS:
            return "none", "only a new decoder with little speech takes one"
        if situation.max_steps < FEWEST_STEPS:
            return "none", "so few steps are a trial"
        if not situation.takes_plain_text:
            return "none", "a teacher gives no phonemes, conditions or further columns"
        if not situation.corpus_language.startswith("en"):
            return "none", "the teacher's own texts are English, and data.extra_texts gives no others"
        if situation.budget < LEAST_BUDGET:
            return "none", f"a teacher needs a trainer.budget of {LEAST_BUDGET // 60} minutes or more"
        return "kokoro", f"it learns from {seconds / 60:.1f} min of speech, and then reads far more"

    def prior(self, chosen: Chosen) -> Choice:
        if chosen["objective"] != "new_decoder":
            return "usual", "the objective decides how it learns"
        if self.is_new_language:
            return "trained", f"the voice must learn {self.situation.corpus_language}"
        if chosen.get("teacher") == "kokoro":
            return "trained", "the teacher reads enough for the text encoder and the flow to learn from"
        return "usual", "the voice reads this language already"

    def source(self, _: Chosen) -> Choice:
        return "unchanged", "a grafted source has not been measured"

    def recovery(self, chosen: Chosen) -> Choice:
        if chosen["objective"] == "new_decoder":
            return "none", "the new decoder learns without a posterior encoder"
        if not self.lacks_posterior:
            return "none", "the voice has its posterior encoder"
        return "full", "the voice lacks its posterior encoder"

    def frozen(self, chosen: Chosen) -> Choice:
        if chosen.get("prior") == "trained":
            return "nothing", "the text encoder learns too"
        if chosen["objective"] == "new_decoder":
            return "text", "the new decoder learns from the voice's own prior"
        if self.is_new_language or self.situation.new_symbols:
            return "nothing", "the voice must learn another language, or new symbols"
        if chosen["objective"] == "adversarial" and self.is_whole:
            return "nothing", "the voice's own procedure trains every network"
        return "text", "the voice reads this language already"

    def precision(self, _: Chosen) -> Choice:
        return self.situation.precision()
