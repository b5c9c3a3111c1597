"""The phases of Kokoro's fine-tune and the parts that each one trains, from the cheapest to the most costly."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import nn

from tts_trainer.contract import Phase, Situation
from tts_trainer.models.kokoro.model import Kokoro, style_layers
from tts_trainer.models.styletts2.phases import PartSettings, require_known
from tts_trainer.text.languages import code_of

ADAPTERS = ("speaker_styles", "decoder_adapters", "predictor_adapters")
LAYERS = (*ADAPTERS, "trunk", "predictor")
TRAINS = {  # in the order in which they run
    "generated_speech": (),  # these two fit the aligner, by least squares
    "recordings": (),
    "style": ("speaker_styles",),
    "adapters": ADAPTERS,
    "layers": LAYERS,
    "language": (*LAYERS, "text_encoder", "plbert"),  # in place of `layers`
    "discriminators": ("discriminators",),
    "everything": (*LAYERS, "wave_generator", "text_encoder", "plbert", "discriminators"),
}
LANGUAGES = ("en", "es", "fr", "hi", "it", "ja", "pt", "cmn", "zh")  # of the published model
LITTLE_SECONDS, LEAST_FOREIGN_SECONDS = 60, 8 * 60


class KokoroChoices:
    """The `choices` of the recipe kokoro_finetune."""

    def __init__(self, situation: Situation) -> None:
        self.situation = situation

    def last_phase(self, _: Mapping[str, str]) -> tuple[str, str]:
        late = "objective.discriminators", "objective.phases.discriminators", "objective.phases.everything"
        if self.situation.is_given(*late):
            return "everything", "you chose discriminators, or their phases"
        return "layers", "the measured fine-tunes end there"

    def text(self, _: Mapping[str, str]) -> tuple[str, str]:
        situation = self.situation
        if code_of(situation.corpus_language) in (*LANGUAGES, code_of(situation.voice_language)):
            return "frozen", "the voice reads this language already"
        if situation.corpus_seconds < LEAST_FOREIGN_SECONDS:
            return "frozen", f"learning {situation.corpus_language} has not been measured with so little speech"
        return "new_language", f"the voice must learn {situation.corpus_language}"

    def speech(self, chosen: Mapping[str, str]) -> tuple[str, str]:
        seconds = self.situation.corpus_seconds
        if seconds < LITTLE_SECONDS and chosen["last_phase"] == "layers":
            return "little", f"{seconds:.0f} s are soon aligned, so the run is short and reaches `layers` early"
        return "usual", "the phases have their full length"

    def precision(self, _: Mapping[str, str]) -> tuple[str, str]:
        return self.situation.precision()


def model_parts(model: Kokoro) -> dict[str, nn.Module]:
    """Splits the model into parts. An adapter is a style layer's bias: a free scale and shift for each channel."""
    taken: set[nn.Parameter] = set()

    def part(*parameters: nn.Parameter) -> nn.ParameterList:
        own = [item for item in parameters if item not in taken]
        taken.update(own)
        return nn.ParameterList(own)

    assert model.speaker_styles is not None
    return {
        "speaker_styles": model.speaker_styles,
        "decoder_adapters": part(*(layer.bias for layer in style_layers(model.decoder))),
        "predictor_adapters": part(*(layer.bias for layer in style_layers(model.predictor))),
        "wave_generator": part(*model.decoder.generator.parameters()),
        "trunk": part(*model.decoder.parameters()),
        "predictor": part(*model.predictor.parameters()),
        "text_encoder": model.text_encoder,
        "plbert": nn.ModuleList([model.plbert, model.plbert_projection]),
    }


def schedule(steps: Mapping[str, int], settings: Mapping[str, PartSettings], parts: Sequence[str]) -> list[Phase]:
    """Returns the phases that have steps. A part keeps its settings until a later phase gives it others."""
    require_known("phase", {**steps, **settings}, list(TRAINS))
    if min(steps.values(), default=0) < 0 or not steps.get("generated_speech"):
        raise ValueError("phases must give generated_speech some steps, and no phase fewer than none")
    phases = []
    so_far: dict[str, Any] = {}
    for name, trains in TRAINS.items():
        require_known("part", settings.get(name, {}), TRAINS["everything"])
        so_far = {**so_far, **settings.get(name, {})}
        if steps.get(name) and (not trains or set(trains) & set(parts)):
            phases.append(Phase(name, steps[name], so_far, steps=steps[name]))
    return phases
