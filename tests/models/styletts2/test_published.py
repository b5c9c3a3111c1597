"""Opening published files. These are built with the original's names and shapes; test_kokoro.py opens a real one."""

from collections import defaultdict

import huggingface_hub
import numpy as np
import pytest
import torch
import yaml
from huggingface_hub.errors import EntryNotFoundError

from tests.models.styletts2.small import SMALL
from tests.support import objective_of, settings_of
from tests.vectors import synthetic_weight, weight_specs
from tts_trainer import Voice
from tts_trainer.engine.startup.init_from import inherit, load_initial_weights
from tts_trainer.errors import ConfigError, UserError
from tts_trainer.models.styletts2.synthesizer import TrainingStage
from tts_trainer.published import open_voice
from tts_trainer.published.styletts2.kokoro import ENTRIES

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
    assert (stored.description.model, stored.description.audio) == (
        {key: item for key, item in config.model.items() if key != "conditions"} | {"bridged_pitch": True},
        config.audio,
    )
    assert stored.weights["model.stage_reached"] == TrainingStage.DIFFUSION
    assert not stored.description.untrained


@pytest.mark.long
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
    assert stored.weights["model.stage_reached"] == TrainingStage.ACOUSTICS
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


def test_the_config_beside_a_checkpoint_gives_its_sigma_data_and_its_sizes(tmp_path, caplog):
    path = saved(tmp_path, net=hollow_entries(LJSPEECH))
    assert open_voice(path).weights["model.diffusion.sigma_data"] == pytest.approx(0.2)
    assert "No config.yml beside" in caplog.text

    levels = {"sigma_data": 0.4573, "mean": -2.5, "std": 1.2}
    diffusion = {"embedding_mask_proba": 0.2, "transformer": {"num_heads": 4, "head_features": 128}, "dist": levels}
    settings = {"preprocess_params": {"sr": 22050}, "model_params": {"dropout": 0.1, "diffusion": diffusion}}
    (tmp_path / "config_ft.yml").write_text(yaml.safe_dump(settings))
    stored = open_voice(path)
    model = stored.description.model
    assert stored.weights["model.diffusion.sigma_data"] == pytest.approx(0.4573)
    assert (model["diffusion"]["text_dropout"], model["diffusion"]["log_levels"]) == (0.2, [-2.5, 1.2])
    assert (model["diffusion"]["denoiser"]["heads"], model["predictor"]["dropout"]) == (4, 0.1)
    assert stored.description.audio["sample_rate"] == 22050

    diffusion["transformer"]["multiplier"] = 4
    (tmp_path / "config.yml").write_text(yaml.safe_dump(settings))
    with pytest.raises(UserError, match="multiplier: 4, and only 2"):
        open_voice(path)


@pytest.mark.parametrize(("stepped", "kept"), [({"predictor"}, False), ({"predictor", "text_encoder"}, True)])
def test_an_idle_diffusion_and_head_are_kept_from_a_fine_tune_only(tmp_path, stepped, kept):
    entries = hollow_entries(LJSPEECH)
    optimizers = [(name, {"state": defaultdict(dict, {0: {}} if name in stepped else {})}) for name in entries]
    weights = open_voice(saved(tmp_path, net=entries, optimizer=optimizers)).weights
    assert ("model.diffusion.denoiser.output.bias" in weights) == ("adversary.head.output.bias" in weights) == kept


def test_the_head_is_loaded_for_a_speech_lm_of_its_size_and_else_left_out(tmp_path, caplog):
    from tts_trainer.models.styletts2.slm import SpeechLmHead

    weights = open_voice(saved(tmp_path, net=hollow_entries(LJSPEECH))).weights
    head = {key: item for key, item in weights.items() if key.startswith("adversary.")}
    objective = objective_of("styletts2_ms", SMALL)
    rest = {key: item for key, item in objective.state_dict().items() if not key.startswith("adversary.")}
    assert "adversary.head.output.bias" in load_initial_weights(objective, rest | head, "it")
    assert "The weights of init_from's adversary do not fit" in caplog.text

    objective.adversary.head = SpeechLmHead(13 * 768, [64, 128, 256, 256])  # WavLM's
    assert load_initial_weights(objective, rest | head, "it") == []
    assert objective.adversary.head.output.bias == 1


def test_the_aligners_own_checkpoint_gives_a_trained_aligner(tmp_path):
    stored = open_voice(saved(tmp_path, model=hollow_entries(LJSPEECH)["text_aligner"], epochs=80))
    sizes = "channels:256,stages:6,width:128,embedding_width:512,location_filters:32,location_kernel:63"
    overrides = [*SMALL, "audio.mel_bands=80", f"objective.aligner={{{sizes},dilations:[1,3,9]}}"]
    objective = objective_of(
        "styletts2_ms", [*overrides, "objective.adversary=null"], len(stored.description.tokenizer["symbols"])
    )
    assert not [name for name in load_initial_weights(objective, stored.weights, "it") if name.startswith("aligner.")]
    objective.begin_phase("acoustic")


@pytest.fixture
def kokoro(tmp_path):
    """The layout of hexgrad/Kokoro-82M, with a pack of each kind. Row n of a pack is n, plus its own offset."""
    entries = hollow_entries(LJSPEECH, "module.")
    torch.save({name: entries[name] for name in ENTRIES}, tmp_path / "kokoro-v1_0.pth")
    (tmp_path / "voices").mkdir()
    pack = torch.arange(510.0)[:, None, None].repeat(1, 1, 256)
    torch.save(pack, tmp_path / "voices" / "af_one.pt")
    (pack + 1000).numpy().tofile(tmp_path / "voices" / "am_two.bin")
    with (tmp_path / "voices-v1.0.bin").open("wb") as file:
        np.savez(file, bf_three=(pack + 2000).numpy())
    return tmp_path


@pytest.mark.long
def test_kokoros_repository_opens_with_its_voice_packs(kokoro):
    voice = Voice.load(kokoro)
    assert (voice.speakers, voice.tokenizer.convention) == (["af_one", "am_two", "bf_three"], "misaki")
    assert [voice.model.voice_pack(speaker)[7, 0, 0].item() for speaker in range(3)] == [7, 1007, 2007]
    assert open_voice(str(kokoro / "voices" / "am_two.bin")).description.speakers == ["am_two"]

    (kokoro / "voices" / "am_two.bin").write_bytes(b"version https://git-lfs")
    with pytest.raises(UserError, match=r"am_two\.bin is no voice pack"):
        open_voice(str(kokoro))
    (kokoro / "kokoro-v1_0.pth").unlink()
    with pytest.raises(UserError, match="lacks its model"):
        open_voice(str(kokoro / "voices" / "af_one.pt"))


@pytest.mark.long
def test_kokoro_is_the_start_of_a_whole_styletts2_too(kokoro):
    stored = open_voice(str(kokoro / "kokoro-v1_0.pth"))
    config = settings_of("styletts2_ms", ["size=base"])
    assert inherit(config, stored.description).model == config.model | {"bridged_pitch": True}
    objective = objective_of("styletts2_ms", ["size=base", "objective.adversary=null", "discriminators=none"], 178)
    fresh = {name.split(".")[1] for name in load_initial_weights(objective, stored.weights, "it") if name[0] == "m"}
    assert fresh == {"acoustic_encoder", "prosodic_encoder", "diffusion", "speaker_styles"}


@pytest.mark.parametrize(
    ("location", "where"),
    [
        ("ann/voice@v1.2", {"revision": "v1.2"}),
        ("hf://datasets/ann/voice@refs/pr/3/Models/LJ/model.pth", {"revision": "refs/pr/3", "repo_type": "dataset"}),
    ],
)
def test_a_hub_id_may_name_a_revision_and_a_dataset(tmp_path, monkeypatch, location, where):
    (folder := tmp_path / "Models" / "LJ").mkdir(parents=True)
    path, asked = saved(folder, net=hollow_entries(LJSPEECH)), []

    def snapshot(repository, allow_patterns, ignore_patterns=None, **options):
        assert (repository, options) == ("ann/voice", where)
        asked.extend(allow_patterns)
        return tmp_path

    def download(repository, file, **options):
        assert (repository, options) == ("ann/voice", where)
        if not (tmp_path / file).exists():
            raise EntryNotFoundError(file)
        return path

    monkeypatch.setattr(huggingface_hub, "snapshot_download", snapshot)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    assert open_voice(location).description.speakers == ["default"]
    assert any((folder / "config.yml").match(pattern) for pattern in asked)
