"""Kokoro's fine-tune on a GPU, with a small random Kokoro: the real one is too large for the kit."""

import os

import pytest
import torch

from tests.models.styletts2.small import write_corpus
from tests.models.styletts2.small_kokoro import PHASES, SMALL_OBJECTIVE, small_kokoro
from tts_trainer import load_config, train
from tts_trainer.checkpoint import read_checkpoint

KIND = os.environ.get("GPU_TESTS_ON", "cuda")
pytestmark = [pytest.mark.gpu, pytest.mark.skipif(KIND == "cuda" and not torch.cuda.is_available(), reason="no GPU")]


def test_every_phase_of_kokoro_trains_in_half_precision(tmp_path):
    small_kokoro().save(tmp_path / "source")
    corpus, precision = write_corpus(tmp_path / "corpus") / "metadata.csv", "auto" if KIND == "cuda" else "bf16"
    where = f"init_from={tmp_path / 'source'}", f"data.path={corpus}", f"run_dir={tmp_path / 'run'}"
    steps = 2 * len(PHASES)
    trainer = f"trainer={{accelerator:{KIND},devices:1,precision:{precision},rehearse:false,max_steps:{steps}}}"
    small = "batch={seconds:1.1,shards:1}", "data.workers=0"
    folder = train(load_config("kokoro_finetune", [*SMALL_OBJECTIVE, *where, trainer, *small]))
    last = read_checkpoint(max(folder.glob("checkpoints/*.ckpt")))
    assert not last["skips"]["non_finite"]
    assert last["optimizers"]["discriminator"]["moments"]
    assert list(folder.glob("samples/*/ann_1.wav"))
