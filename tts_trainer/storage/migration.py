"""Opening what earlier releases stored. It is migrated in memory as it loads, and the files stay as they are.

In format 2 every setting is stored. Format 1 grew its keys over time, so a file may lack any of those below, and each
is then filled in with the behaviour that its run had.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tts_trainer.errors import UserError
from tts_trainer.text.settings import completed

FORMAT_VERSION = 2
_ABSENT_SECTIONS: dict[str, Any] = {
    "callbacks": {},
    "logger": {"tensorboard": {"_target_": "tts_trainer.engine.loop.board.Board"}},
    "allow": [],
    "cpu_advice": None,
    "speaker_encoder": "resemblyzer",
    "naturalness": True,
    "choices": {},
    "origin": {},
    "teacher": {"recipe": None, "overrides": {}, "voice": None, "minutes": 120}
    | dict.fromkeys(["training_share", "reading_share", "recordings_share"], 0.2),
}
_ABSENT_KEYS: dict[str, dict[str, Any]] = {
    "batch": {"splits": 1, "step_seconds": None, "max_step_seconds": None, "device_seconds": 60},
    "checkpoint": {"per_run": None},
    "data": {
        "extra_texts": None,
        "extras": [],
        "sampling": {},
        "merge_speakers": False,
        "accept_changes": False,
        "trim_silence": None,
        "denoise": False,
        "keep_music": True,
        "min_validation_clips": 1,
    },
    "optimizer": {"_target_": None, "options": {}},
    "schedule": {"_target_": None, "options": {}},
    "scoring": {"clips": 0, "share": 0.08, "step_seconds": 0, "patience": None, "restore_best": False},
    "trainer": {
        "cpu_kernels": "auto",
        "validate_every_steps": None,
        "gpu_layers": False,
        "max_epochs": None,
        "budget": None,
        "fill_budget": True,
        "replans": [],
        "graphs": False,
        "tf32": True,
    },
}
_MOVED_CLASSES = {  # within tts_trainer
    "models.styletts2.Adversary": "models.styletts2.SlmAdversarialLoss",
    "models.styletts2.Kokoro": "models.kokoro.Kokoro",
    "models.styletts2.KokoroObjective": "models.kokoro.KokoroObjective",
    "models.vits.direct.DirectObjective": "models.vits.new_decoder.DirectObjective",
    "nn.mel_discriminators.MelDiscriminators": "nn.discriminators.MelDiscriminators",
}
_VITS_OBJECTIVE = {
    "alignment_noise": 0.0,
    "alignment_noise_steps": 5000,
    "duration_discriminator": False,
    "catch_up": None,
    "token_multiple": 1,
    "pad_to_class": False,
    "weights": {"periodicity": 0, "pitch": 0, "duration_adversarial": 0.1},
}
_ABSENT_ARGUMENTS: dict[str, dict[str, Any]] = {  # of our own classes only: a user's may not take them
    "models.vits.Flow": {"transformer": False},
    "models.vits.TextEncoder": {"speaker_channels": 0, "knows_speaker": False},
    "models.vits.HifiGanDecoder": {"source": None},
    "models.vits.IstftDecoder": {"source": None, "emphasis": 0.0},
    "models.vits.VitsObjective": _VITS_OBJECTIVE,
    "models.vits.new_decoder.NewDecoderObjective": _VITS_OBJECTIVE,
    "models.vits.direct.DirectObjective": _VITS_OBJECTIVE,
    "models.vits.FinetuneObjective": _VITS_OBJECTIVE,
    "models.styletts2.KokoroObjective": {"weights": {"contrast": 0, "edges": 0}},
    "models.styletts2.StyleTts2": {"bridged_pitch": False},
    "models.styletts2.StyleDiffusion": {"log_levels": [-3.0, 1.0]},
    "models.styletts2.Denoiser": {"grown": False},
    "models.styletts2.StyleTts2Objective": {
        "cache_alignments": False,
        "pretrained_plbert_lr": None,
        "sampling": {"few_shapes": False},
        "weights": {"frame": 0, "guide": 0},
    },
}
_RENAMED_WEIGHTS = {"model.skill": "model.stage_reached", "model.diffusion.data_scale": "model.diffusion.sigma_data"}
_ALIGNER_COLLECTOR = "aligner.collector"  # a parameter whose gradient carried the linear aligner's statistics
_RECOVERING_PHASES = ("recovery from generated speech", "recovery from recordings", "discriminator warm-up")
_PRETRAINED_PLBERT = "pretrained PL-BERT"


def migrated_config(contents: Mapping[str, Any], path: Path) -> dict[str, Any]:
    """Returns the settings in the contents of a run's config.yaml."""
    config = {key: value for key, value in contents.items() if key != "format_version"}
    return config if _is_current(contents, path) else _config_of_format_1(config)


def migrated_voice(contents: Mapping[str, Any], path: Path) -> dict[str, Any]:
    """Returns the description in the contents of a voice.json."""
    voice = {key: value for key, value in contents.items() if key != "format_version"}
    return voice if _is_current(contents, path) else _voice_of_format_1(voice)


def migrated_checkpoint(contents: dict[str, Any], path: Path) -> dict[str, Any]:
    if _is_current(contents, path):
        return contents
    if _ALIGNER_COLLECTOR in contents["state_dict"]:
        contents["optimizers"] = {name: _without_collector(item) for name, item in contents["optimizers"].items()}
    contents["state_dict"] = migrated_weights(contents["state_dict"], contents, path)
    contents["fresh"] = _fresh_of_format_1(contents.get("fresh", []))
    config, voice = _config_of_format_1(contents["config"]), _voice_of_format_1(contents["voice"])
    # Which entries came from init_from was not stored, so a fine-tune keeps them all.
    lexicon = voice["tokenizer"].get("lexicon", {}) if config["init_from"] else {}
    # Without a record of the corpus, the report of the run's first start stands in.
    absent: dict[str, Any] = {"callback_keys": [], "kept_steps": [], "budget": None, "corpus_record": None}
    migrated = {"format_version": FORMAT_VERSION, "config": config, "voice": voice, "inherited_lexicon": lexicon}
    return absent | contents | migrated


def migrated_weights(weights: Mapping[str, Any], contents: Mapping[str, Any], path: Path) -> dict[str, Any]:
    """Returns weights, named as in an objective, that belong to the checkpoint or voice.json with these contents."""
    if _is_current(contents, path):
        return dict(weights)
    if contents.get("voice", contents)["family"] == "styletts2":
        weights = {_RENAMED_WEIGHTS.get(name, name): item for name, item in weights.items()}
    return {name: item for name, item in weights.items() if name != _ALIGNER_COLLECTOR}


def _is_current(contents: Mapping[str, Any], path: Path) -> bool:
    version = contents.get("format_version")
    if not isinstance(version, int) or version > FORMAT_VERSION:
        raise UserError(
            f"{path} has format version {version}, and this release reads up to {FORMAT_VERSION}. Upgrade tts_trainer."
        )
    return version == FORMAT_VERSION


def _config_of_format_1(config: Mapping[str, Any]) -> dict[str, Any]:
    sections = {name: keys | config.get(name, {}) for name, keys in _ABSENT_KEYS.items()}
    pinned: list[str] = []
    sections |= {name: _spec_of_format_1(config[name], name, pinned) for name in ("model", "objective")}
    sections["origin"] = {**config.get("origin", {}), "pinned": pinned}
    return {**_ABSENT_SECTIONS, **config, **sections, "text": completed(config["text"])}


def _spec_of_format_1(spec: Any, key: str, pinned: list[str], absent: Mapping[str, Any] | None = None) -> Any:
    """Returns a section with today's class names and every argument. It adds the keys that it fills in to `pinned`."""
    if not isinstance(spec, Mapping):
        return spec
    if (target := str(spec.get("_target_"))).startswith("tts_trainer."):
        name = target.removeprefix("tts_trainer.")
        spec, absent = (
            {**spec, "_target_": f"tts_trainer.{_MOVED_CLASSES.get(name, name)}"},
            _ABSENT_ARGUMENTS.get(name),
        )
    absent = absent or {}
    pinned += [f"{key}.{name}" for name in absent if name not in spec]
    own = {name: _spec_of_format_1(item, f"{key}.{name}", pinned, absent.get(name)) for name, item in spec.items()}
    return own | {name: item for name, item in absent.items() if name not in spec}


def _fresh_of_format_1(names: Sequence[str]) -> dict[str, list[str]]:
    """Splits one list, which held weights, phases and a label, into the fields of `contract.Fresh`."""
    return {
        "weights": [name for name in names if name not in (*_RECOVERING_PHASES, _PRETRAINED_PLBERT)],
        "unfinished_phases": [name for name in names if name in _RECOVERING_PHASES],
        "pretrained_parts": ["plbert"] if _PRETRAINED_PLBERT in names else [],
    }


def _without_collector(optimizer: Mapping[str, Any]) -> dict[str, Any]:
    """A user's optimiser stores its groups by position, and the aligner had one."""
    return {**optimizer, "groups": [group for group in optimizer.get("groups", ()) if group.get("part") != "aligner"]}


def _voice_of_format_1(voice: Mapping[str, Any]) -> dict[str, Any]:
    model = _spec_of_format_1(voice["model"], "model", [])
    return {"step": 0, "untrained": [], **voice, "model": model, "tokenizer": completed(voice["tokenizer"])}
