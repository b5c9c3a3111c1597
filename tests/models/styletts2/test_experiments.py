"""What a researcher adds to StyleTTS 2 trains, through the real command and with public names only."""

import pytest
import torch
from torch import nn

from tests.models.styletts2.small import with_generator, write_corpus
from tests.support import command
from tts_trainer.checkpoint import read_checkpoint
from tts_trainer.models.styletts2 import StyleTts2Objective

HERE = __name__


class WithProbes(StyleTts2Objective):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.probe, self.critic = nn.Linear(1, 1), nn.Linear(1, 1)

    def parameter_groups(self):
        groups = super().parameter_groups()
        return {**groups, "generator": {**groups["generator"], "probe": self.probe}, "own": {"critic": self.critic}}

    def further_losses(self, forward, plan, fake, real):
        assert self.probe.training or not torch.is_grad_enabled()
        return {"probe": (self.probe(fake.std()[None]) - 9).square().sum()}

    def losses(self, batch, context, plan):
        losses = super().losses(batch, context, plan)
        losses.groups["own"] = {"critic": (self.critic(batch.waves.std()[None]) - 9).square().sum()}
        return losses


class PlainDecoder(nn.Module):
    def __init__(self, text_width):
        super().__init__()
        self.output = nn.Linear(text_width, 200)

    def forward(self, text, pitch, energy, style, noise=1.0):
        return self.output(text.mT).flatten(1).tanh()


@pytest.fixture
def checkpoints(tmp_path):
    """Trains a step of each of three phases."""

    def run(*overrides):
        settings = [
            *with_generator("filter"),
            f"data.path={write_corpus(tmp_path / 'corpus') / 'metadata.csv'}",
            "objective.adversary=null",
        ]
        settings = [item for item in settings if not item.startswith(("objective.adversary={", "model.decoder"))]
        settings += ["text.frontend=characters", "data.workers=0", "batch.seconds=1.3", "checkpoint.every_steps=1"]
        settings += ["trainer={accelerator:cpu,rehearse:false,max_steps:3,max_restarts:0}", "log.sample_speakers=0"]
        settings += ["objective.phases={aligner:1,acoustic:1,tma:0,prosody:1,diffusion:0,joint:0}", "logger=none"]
        assert command("recipe=styletts2_ms", *settings, f"run_dir={tmp_path / 'run'}", *overrides) == 0
        return [read_checkpoint(path) for path in sorted(tmp_path.glob("run/checkpoints/step_*.ckpt"))]

    return run


@pytest.mark.long
def test_an_added_part_and_an_added_group_train_in_both_stages_at_their_own_rates(checkpoints, tmp_path):
    own = f"objective._target_={HERE}.WithProbes", "+objective.stage_optimizers.stage2.probe.lr=0.5"
    saved = checkpoints(
        *own, "schedule={warmup:0,final:1}", "+optimizer.overrides.own.lr=0.1", "optimizer.weight_decay=0"
    )
    for name, expected in {"probe.bias": [0.0025, 0.5], "critic.bias": [0.1, 0.1]}.items():  # Adam's steps
        steps = torch.cat([item["state_dict"][name] for item in saved]).diff()
        assert steps.tolist() == pytest.approx(expected, rel=0.02)
    assert "WithProbes does not set `static = True`" in (tmp_path / "run/train.log").read_text()


@pytest.mark.long
def test_a_decoder_of_ones_own_needs_none_of_the_old_ones_keys_and_trains_by_muon(checkpoints, tmp_path):
    muon = "+optimizer.overrides.decoder._target_=torch.optim.Muon"
    saved = checkpoints(f"model.decoder._target_={HERE}.PlainDecoder", muon)
    assert not torch.equal(*(item["state_dict"]["model.decoder.output.weight"] for item in saved[:2]))
    assert set(saved[1]["optimizers"]["generator"]["moments"]["decoder.output.weight"]) == {"momentum_buffer"}
    speaking = f"voice={tmp_path / 'run'}", "text=ab", "speaker=ann", f"out={tmp_path / 'ab.wav'}"
    assert command("synthesize", *speaking, f"allow=[{HERE}.PlainDecoder]") == 0
