"""How the archives of 108aa17 were made. It runs in a checkout of that release, and writes them into a folder:

PYTHONPATH=. python path/to/make_runs.py FOLDER
"""

import os
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import soundfile
import soxr
import torch
from safetensors.torch import save_file
from transformers import Wav2Vec2Config, Wav2Vec2Model

from tests.models.styletts2.small import SMALL
from tts_trainer import Voice, load_config, train
from tts_trainer.checkpoint import read_checkpoint
from tts_trainer.models.styletts2.speech_lm import UNTRAINED_SIZES
from tts_trainer.text import espeak

WORDS = ["hello.", "oh.", "he.", "low.", "well, oh.", "who.", "hole.", "we owe.", "how.", "owl."]
COMMON = [
    *("data.path=corpus", "data.workers=0", "text.frontend=characters", "log.sample_speakers=0"),
    *("trainer.accelerator=cpu", "trainer.precision=fp32", "trainer.max_restarts=0", "trainer.rehearse=false"),
    "optimizer.eps=1e-3",  # a smaller one turns the rounding error of a gradient that is zero into a whole update
]
STYLETTS2 = [
    *("recipe=styletts2_ms", *SMALL, "batch={seconds:2.5,shards:2}", "data.extra_texts=texts.txt"),
    *("objective.adversary.speech_lm.source=speech_lm", "objective.adversary.head_every=1"),
]
VITS = [
    *("audio=8khz", "audio.mel_bands=16", "batch={seconds:2,shards:2}", "objective.window_frames=8"),
    "model.text_encoder={channels:4,latent_channels:4,inner_channels:4,layers:1}",
    *("model.posterior_encoder.layers=1", "model.flow={layers:1,couplings:2}"),
    "model.duration_predictor={layers:1,couplings:2}",
    "model.decoder={channels:8,strides:[16,8],upsample_kernels:[32,16],block_kernels:[3],block_dilations:[[1,3]]}",
    "objective.discriminators={scale_channels:[4,4,4],periods:[2,3],period_channels:[2,2]}",
]
PLBERT = [item for item in SMALL if item.startswith(("size=", "model.plbert="))]


def phases(**steps):
    unused = dict.fromkeys(["aligner", "acoustic", "tma", "prosody", "diffusion", "joint"], 0)
    shares = ",".join(f"{name}:{count}" for name, count in (unused | steps).items())
    return [f"objective.phases={{{shares}}}", f"trainer.schedule_steps={sum(steps.values())}"]


RUNS = {  # name: overrides, the step that is stored, and the later step
    "styletts2_tma": ([*STYLETTS2, *phases(aligner=1, acoustic=1, tma=2, prosody=1, joint=1)], 3, 5),
    "styletts2_joint": ([*STYLETTS2, *phases(aligner=1, tma=1, diffusion=1, joint=3, finetune_joint=1)], 5, 7),
    "plbert": (["recipe=plbert", *PLBERT, "batch={seconds:20,shards:2}", "trainer.schedule_steps=6"], 2, 4),
    "vits_finetune": (
        [
            *("recipe=vits_finetune", *VITS, "init_from=base/voice", "model.speaker_channels=2", "optimizer.lr=2e-3"),
            *("objective.catch_up={discriminators:3,rest:3}", "trainer.schedule_steps=6", "trainer.average_decay=0.5"),
        ],
        2,
        5,
    ),
}


def run(overrides, steps, folder="run"):
    recipe, *rest = overrides
    return train(load_config(recipe.partition("=")[2], [*rest, f"run_dir={folder}", f"trainer.max_steps={steps}"]))


def write_inputs(family):
    texts = (" ".join(np.random.default_rng(line).choice(WORDS, 1 + line % 4)) + "\n" for line in range(60))
    Path("texts.txt").write_text("".join(dict.fromkeys(texts)))
    if family == "plbert":
        return
    Path("corpus").mkdir()
    rows = ["audio|speaker|text\n"]
    for index, word in enumerate(WORDS):
        wave = espeak.speak(word, "en-us", words_per_minute=130 + 10 * index, pitch=[70, 30][index % 2])
        soundfile.write(f"corpus/{index}.wav", soxr.resample(0.8 * wave, espeak.SAMPLE_RATE, 8000), 8000)
        rows.append(f"{index}.wav|{['ann', 'ben'][index % 2]}|{word}\n")
    Path("corpus/metadata.csv").write_text("".join(rows))
    if family == "styletts2":  # stored, since another release of transformers may initialise it otherwise
        torch.manual_seed(0)
        sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "conv_dim": (4, 4, 4)}
        Wav2Vec2Model(Wav2Vec2Config(**UNTRAINED_SIZES | sizes)).save_pretrained("speech_lm")
    else:
        run(["recipe=vits", *VITS, *COMMON, "data.speakers=[ann]", "optimizer.lr=2e-2"], 3, "base")


def make(name, archive):
    overrides, stored, later = RUNS[name]
    overrides = [*overrides, *COMMON, *(["data.path=texts.txt"] if name == "plbert" else [])]
    write_inputs(name.partition("_")[0])
    Path("overrides.txt").write_text("".join(f"{item}\n" for item in [*overrides, "run_dir=run"]))
    voice = Voice.load(run(overrides, stored))
    if name == "plbert":
        states = voice.model.plbert(torch.tensor([[0, 1, 2, 3, 4, 0]]), torch.tensor([6]))
        np.save("states.npy", states.detach().numpy())
    elif not voice.model.why_mute():
        np.save("hello.npy", voice.synthesize("hello.", "ben"))
    shutil.copytree("run", "later")
    weights = read_checkpoint(max(run(overrides, later, "later").glob("checkpoints/*.ckpt")))["state_dict"]
    save_file({key: item.contiguous().clone() for key, item in weights.items()}, f"step_{later:08}.safetensors")

    patterns = "*.*", "corpus/*", "speech_lm/*", "run/config.yaml", "run/voice/*", "run/checkpoints/*"
    with tarfile.open(archive, "w:xz", preset=9) as packed:
        for path in (path for pattern in patterns for path in sorted(Path().glob(pattern))):
            packed.add(path, filter=lambda item: item.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False))


if __name__ == "__main__":
    destination = Path(sys.argv[1]).resolve()
    for name in sys.argv[2:] or RUNS:
        os.chdir(tempfile.mkdtemp())
        make(name, destination / f"{name}_108aa17.tar.xz")
