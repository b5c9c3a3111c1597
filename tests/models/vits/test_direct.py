"""The recipe vits_direct."""

import pytest
import torch

from tests.support import command
from tts_trainer import Voice
from tts_trainer.checkpoint import read_checkpoint


@pytest.mark.long
def test_it_trains_all_that_speaks_and_a_fine_tune_recovers_the_rest(spoken_corpus, tmp_path, capsys):
    trainer = "trainer={max_restarts:0,rehearse:false,cpu_kernels:false,schedule_steps:4}"
    common = [f"data.path={spoken_corpus}", trainer, "batch.seconds=2", "log.sample_speakers=0", "data.workers=0"]
    run = ["recipe=vits_direct", f"run_dir={tmp_path / 'run'}", "batch.shards=1", "optimizer.weight_decay=0", *common]
    weights = []
    for steps in (1, 4):
        assert command(*run, f"trainer.max_steps={steps}") == 0
        weights.append(read_checkpoint(tmp_path / "run" / "checkpoints" / f"step_{steps:08d}.ckpt")["state_dict"])
    changed = {name for name, tensor in weights[1].items() if not torch.equal(tensor, weights[0][name])}
    parts = {name.split(".")[1] for name in changed if name.startswith("model.")}
    assert parts == {"text_encoder", "duration_predictor", "decoder", "speakers"}
    assert "aligner.readout" in changed

    voice = Voice.load(tmp_path / "run")
    assert "posterior_encoder." in voice.description.untrained
    assert voice.synthesize("Good morning.", "1").std() > 0

    capsys.readouterr()
    again = ["recipe=vits_finetune", f"init_from={tmp_path / 'run'}", f"run_dir={tmp_path / 'again'}", *common]
    assert command(*again, "trainer.max_steps=2", "batch.shards=1", "choices.precision=usual") == 0
    assert "choices.objective=new_decoder" in capsys.readouterr().out
