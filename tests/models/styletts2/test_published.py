"""Opening published files. These are built with the original's names and shapes; test_kokoro.py opens a real one."""

import pytest
import torch

from tests.support import objective_of, settings_of
from tests.vectors import synthetic_weight, weight_specs
from tts_trainer import Voice
from tts_trainer.engine.startup.initial_weights import load_initial_weights
from tts_trainer.errors import ConfigError, UserError
from tts_trainer.models.styletts2.model import Skill
from tts_trainer.published import open_voice

LJSPEECH = {"decoder_istftnet": "decoder", "diffusion_single": "diffusion"}
LIBRITTS = {"decoder_hifigan": "decoder", "diffusion_multi": "diffusion"}


def hollow_entries(variant, prefix=""):
    """Each tensor is one number seen at the full shape, so the file is small."""
    return {
        variant.get(name, name): {
            prefix + key: torch.ones(()).expand(spec["shape"]) for key, spec in specs.items() if "shape" in spec
        }
        for name, specs in weight_specs("styletts2").items()
        if name in variant or name not in LJSPEECH | LIBRITTS
    }


def saved(folder, **contents):
    torch.save(contents, folder / "model.pth")
    return str(folder / "model.pth")


@pytest.mark.parametrize(
    ("variant", "prefix", "recipe", "overrides"),
    [(LJSPEECH, "", "styletts2", []), (LIBRITTS, "module.", "styletts2_ms", ["decoder=styletts2_hifigan"])],
)
def test_a_checkpoint_describes_the_model_that_size_base_builds(tmp_path, variant, prefix, recipe, overrides):
    stored = open_voice(saved(tmp_path, net=hollow_entries(variant, prefix)))
    config = settings_of(recipe, ["size=base", *overrides])
    assert (stored.description.model, stored.description.audio) == (config.model, config.audio)
    assert stored.weights["model.skill"] == Skill.DIFFUSION
    assert not stored.description.untrained


def test_a_checkpoint_fills_every_network_or_is_refused(tmp_path):
    objective = objective_of(
        "styletts2_ms", ["size=base", "decoder=styletts2_hifigan", "objective.adversary=null"], 180
    )
    entries = hollow_entries(LIBRITTS, "module.")
    assert load_initial_weights(objective, open_voice(saved(tmp_path, net=entries)).weights, "it") == []
    objective.begin_phase("finetune")

    del entries["predictor"]["module.N_proj.bias"]
    with pytest.raises(ConfigError, match=r"energy_tower\.output\.bias is missing"):
        load_initial_weights(objective, open_voice(saved(tmp_path, net=entries)).weights, "it")


def test_a_checkpoint_of_the_first_stage_gives_only_what_that_trained(tmp_path):
    entries, stepped = hollow_entries(LJSPEECH), {"text_aligner", "text_encoder", "style_encoder", "decoder"}
    optimizers = [(name, {"state": {0: {}} if name in stepped else {}}) for name in entries]
    stored = open_voice(saved(tmp_path, net=entries, optimizer=optimizers))
    assert stored.weights["model.skill"] == Skill.ACOUSTICS
    assert set(stored.description.untrained) == {"plbert_projection.", "predictor.", "prosodic_encoder.", "diffusion."}


def test_plberts_own_checkpoint_opens_as_plbert_alone(tmp_path):
    specs = weight_specs("styletts2")["bert"]
    weights = {f"module.encoder.{key}": synthetic_weight(key, spec) for key, spec in specs.items()}
    voice = Voice.load(saved(tmp_path, net={**weights, "module.mask_predictor.bias": torch.ones(178)}))
    assert voice.description.model == settings_of("plbert", ["size=base"]).model
    assert torch.equal(
        voice.model.plbert.widen.bias, weights["module.encoder.encoder.embedding_hidden_mapping_in.bias"]
    )
    with pytest.raises(UserError, match="PL-BERT alone does not speak"):
        voice.synthesize("Hello")
