"""Run by an interpreter that has coqui-tts: writes two small voices, and what Coqui says with each."""

import sys
from pathlib import Path

import torch
from TTS.tts.configs.shared_configs import CharactersConfig
from TTS.tts.configs.vits_config import VitsArgs, VitsConfig
from TTS.tts.models.vits import Vits

OWN_TABLE = CharactersConfig("TTS.tts.models.vits.VitsCharacters", pad="_", punctuations=",. ", characters="ehlouy")

for name, characters in {"usual": None, "own": OWN_TABLE}.items():
    sizes = {"hidden_channels": 16, "num_layers_posterior_encoder": 2, "upsample_initial_channel_decoder": 32}
    quiet = {"inference_noise_scale": 0.0, "inference_noise_scale_dp": 0.0}
    arguments = VitsArgs(use_speaker_embedding=True, init_discriminator=name == "own", **sizes, **quiet)
    config = VitsConfig(
        model_args=arguments, text_cleaner="basic_cleaners", characters=characters, speakers=["ann", "bo"]
    )
    model = Vits(config).eval()
    for parameter in model.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)

    (folder := Path(sys.argv[1], name)).mkdir(parents=True)
    torch.save({"model": model.state_dict()}, folder / "best_model.pth")
    model.config.save_json(str(folder / "config.json"))
    tokens = torch.tensor([model.tokenizer.text_to_ids("Hello, you.")])
    torch.save(model.inference(tokens, {"speaker_ids": torch.tensor([1])})["model_outputs"][0, 0], folder / "said.pt")
