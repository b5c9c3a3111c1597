import copy
from dataclasses import replace
from itertools import product

import pytest
import torch
from torch.nn import functional as F
from torchaudio.transforms import Resample

from tests.models.styletts2.small import EVERY_PHASE, FRAME, PHASES, SMALL, batch_of
from tests.support import objective_of, settings_of
from tts_trainer.contract import Fresh, ShardContext
from tts_trainer.engine.startup.setup import input_limits
from tts_trainer.errors import ConfigError
from tts_trainer.models import styletts2
from tts_trainer.models.styletts2 import StyleTts2Objective
from tts_trainer.models.styletts2.aligner import Recognition
from tts_trainer.models.styletts2.losses import forced_losses
from tts_trainer.models.styletts2.slm import UNTRAINED_SIZES, SpeechLm, StaticResample

STAGE_1 = {"mel", "speech_lm", "adversarial", "feature", "relative", "recognition", "monotonic"}
PROSODY = {"mel", "speech_lm", "duration", "duration_logits", "pitch", "energy", "speaker_style"}
DIFFUSION = PROSODY | {"diffusion", "sampled_style", "adversarial", "feature", "relative"}
TERMS = {
    "aligner": {"ctc", "recognition", "diagonal"},
    "acoustic": {"mel"},
    "tma": STAGE_1,
    "prosody": PROSODY,
    "diffusion": DIFFUSION,
    "joint": DIFFUSION,
    "finetune": STAGE_1 | PROSODY,
    "finetune_diffusion": STAGE_1 | DIFFUSION,
    "finetune_joint": STAGE_1 | DIFFUSION,
}


@pytest.fixture(scope="module")
def original():
    torch.manual_seed(0)
    return objective_of("styletts2_ms", [*SMALL, EVERY_PHASE])


@pytest.fixture
def objective(original):
    torch.manual_seed(0)
    return copy.deepcopy(original)


def run(objective, phase, batch, index=0, step=0, seed=0):
    objective.train().enter_phase(phase)
    return objective.passes(phase, step)[index].compute(batch, ShardContext.alone(batch, FRAME, step, seed))


@pytest.mark.parametrize("phase", PHASES)
def test_a_phase_has_its_losses_and_they_are_finite_for_one_short_clip_in_bfloat16(objective, phase):
    with torch.autocast("cpu", torch.bfloat16):
        terms = run(objective, phase, batch_of([objective.min_frames], [3])).groups["generator"]
    assert set(terms) == TERMS[phase]
    sum(terms.values()).backward()
    assert all(term.isfinite() and term.dtype == torch.float32 for term in terms.values())
    assert all(weight.grad.isfinite().all() for weight in objective.parameters() if weight.grad is not None)


def test_a_clip_too_short_for_a_style_is_named(objective):
    with pytest.raises(ValueError, match="clip1 has under 9 frames"):
        run(objective, "acoustic", batch_of([20, 8], [5, 5]))


def test_only_the_soft_alignment_lets_the_wave_teach_the_aligner(objective):
    for share in 0.0, 1.0:
        objective.sampling = replace(objective.sampling, soft_alignment_share=share)
        run(objective, "tma", batch_of()).groups["generator"]["mel"].backward()
        assert objective.aligner.input.weight.grad.any() == bool(share)


@pytest.mark.parametrize(("phase", "hears_recording"), [("prosody", False), ("diffusion", False), ("joint", True)])
def test_the_target_is_the_decoders_own_copy_until_the_decoder_learns(objective, phase, hears_recording):
    targets = []
    objective.mel_loss.register_forward_pre_hook(lambda _, waves: targets.append(waves[1]))
    batch = batch_of([12, 12], [5, 5])  # as long as the window
    run(objective, phase, batch)
    assert torch.equal(targets[0], batch.waves) == hears_recording


@pytest.mark.parametrize("seed", range(6))  # so that the coins fall every way
def test_one_long_clip_is_enough_for_the_adversarial_pass(objective, seed):
    batch = batch_of([30, 10], [9, 5])
    texts = {"extra_tokens": batch.tokens[:1].repeat(2, 1), "extra_token_lengths": torch.tensor([9, 9])}
    losses = run(objective, "joint", replace(batch, extras={**batch.extras, **texts}), index=1, seed=seed)
    assert losses.statistics["adversarial_pass_fired"] == 1
    assert losses.groups["speech_lm_discriminator"]["speech_lm_head"].isfinite()
    losses.groups["generator"]["speech_lm_adversarial"].backward()
    assert objective.model.predictor.duration_head.output.weight.grad.abs().sum() > 0  # through the durations


@pytest.mark.parametrize("batch", [batch_of([16, 12], [9, 9]), batch_of([30, 30], [3, 3])], ids=["heard", "spoken"])
def test_a_shard_of_short_clips_or_texts_contributes_nothing_to_the_adversarial_pass(objective, batch):
    losses = run(objective, "joint", batch, index=1)
    assert not losses.groups
    assert losses.statistics["adversarial_pass_fired"] == 0


def test_recomputing_keeps_less_and_gives_the_same_gradients():
    def step(recompute):
        torch.manual_seed(0)
        objective, kept = objective_of("styletts2_ms", [*SMALL, f"objective.recompute={recompute}"]), []
        with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x.numel()) or x, lambda x: x):
            terms = run(objective, "joint", batch_of()).groups["generator"]
        sum(terms.values()).backward()
        return sum(kept), [weight.grad for weight in objective.parameters()]

    (all_kept, expected), (kept, gradients) = step(False), step(True)
    assert kept < all_kept
    torch.testing.assert_close(gradients, expected, rtol=0, atol=0)


def test_the_head_learns_only_every_few_steps(objective):
    learns = ["speech_lm_discriminator" in objective.passes("joint", step)[1].updates for step in range(4)]
    assert learns == [True, False, True, False]


@pytest.mark.parametrize(("norm", "divisor"), [(4.9, 1), (20, 20)])
def test_the_adversarial_gradients_are_scaled_as_in_the_paper(objective, norm, divisor):
    model = objective.model
    each = norm / sum(weight.numel() for weight in model.predictor.parameters()) ** 0.5
    for weight in model.parameters():
        weight.grad = torch.full_like(weight, each)
    objective.passes("joint", 0)[1].adjust_gradients()
    factors = {"plbert": 1, "predictor.pitch_tower": 1, "predictor.duration_head": 0.01, "diffusion": 0.01}
    for name, factor in factors.items():
        for weight in model.get_submodule(name).parameters():
            torch.testing.assert_close(weight.grad, torch.full_like(weight, each * factor / divisor), rtol=1e-4, atol=0)


def test_the_hand_over_happens_once(objective):
    model, bias = objective.model, objective.discriminators.members[0].output.bias
    for phase in "aligner", "acoustic":
        objective.begin_phase(phase)
    bias.data.fill_(7)
    objective.begin_phase("prosody")
    torch.testing.assert_close(model.prosodic_encoder.state_dict(), model.acoustic_encoder.state_dict())
    assert bias.abs() < 1
    for weight in bias, model.prosodic_encoder.output.bias:
        weight.data.fill_(7)
    objective.begin_phase("prosody")  # as a second run of stage 2 would
    assert bias == model.prosodic_encoder.output.bias[0] == 7


@pytest.mark.parametrize(
    ("done", "phase", "message"),
    [
        ([], "acoustic", "needs a trained aligner"),
        (["aligner"], "prosody", "a run of stage 1"),
        (["aligner", "tma"], "finetune", "both stages"),
    ],
)
def test_a_phase_refuses_weights_that_are_not_ready_for_it(objective, done, phase, message):
    for earlier in done:
        objective.begin_phase(earlier)
    with pytest.raises(ConfigError, match=message):
        objective.begin_phase(phase)


def test_the_saved_sigma_data_follows_the_styles(objective):
    batch = batch_of()
    scale = float(run(objective, "diffusion", batch).statistics["sigma_data"])
    for _ in range(200):
        objective.after_pass("main", {"sigma_data": scale})
    assert objective.model.state_dict()["diffusion.sigma_data"] == pytest.approx(scale, rel=1e-3)
    assert scale != pytest.approx(0.2, rel=0.01)


def test_remarks_name_a_loss_that_cannot_fire(objective):
    untrained, never = objective.remarks([16 * FRAME, 10 * FRAME])
    assert "untrained" in untrained
    assert "can never fire: it needs clips of 0.42 s" in never
    assert objective.remarks([17 * FRAME]) == [untrained]


def test_the_speech_lm_stays_frozen_and_out_of_checkpoints(objective, original):
    assert not any(module.training for module in objective.train().adversary.speech_lm.modules())
    assert not [key for key in objective.state_dict() if "speech_lm" in key]
    objective.load_state_dict(original.state_dict())
    wave = batch_of().waves
    assert torch.equal(objective.adversary.speech_lm(wave), SpeechLm(objective.model.audio, "untrained")(wave))


def test_a_speech_lm_is_read_from_a_folder_and_refused_if_weights_are_missing(objective, tmp_path):
    from safetensors.torch import load_file, save_file
    from transformers import WavLMConfig, WavLMModel

    saved = WavLMModel(WavLMConfig(**UNTRAINED_SIZES)).eval()
    saved.save_pretrained(tmp_path)
    audio, wave = replace(objective.model.audio, sample_rate=16000), batch_of().waves
    speech_lm = SpeechLm(audio, str(tmp_path))
    assert speech_lm.channels == 3 * 32
    torch.testing.assert_close(speech_lm(wave)[-1], saved(wave).last_hidden_state)

    weights = load_file(tmp_path / "model.safetensors")
    save_file(
        {key: item.clone() for key, item in weights.items() if "pos_conv" not in key}, tmp_path / "model.safetensors"
    )
    with pytest.raises(ValueError, match=r"lacks 3 of its weights, such as encoder\.pos_conv"):
        SpeechLm(audio, str(tmp_path))
    (tmp_path / "empty").mkdir()
    with pytest.raises(ValueError, match="could not be loaded"):
        SpeechLm(audio, str(tmp_path / "empty"))


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("+objective.phases.difusion=1", "Did you mean 'diffusion'"),
        ("objective.phases.tma=-1", "none a share below"),
        ("+objective.stage_optimizers.stage2.bert.lr=1", "there is no part 'bert'"),
        ("audio.hop_length=128", "it makes 100 samples of each frame, but audio.hop_length is 128"),
        ("model.predictor.style_width=6", "every style_width must be equal"),
        ("objective.sampling.window_frames=8", "must be at least 9"),
        ("objective.sampling.pitch_smoothing=[2]", "must be odd"),
    ],
)
def test_inconsistent_settings_are_explained(override, message):
    with pytest.raises(ConfigError, match=message):
        objective_of("styletts2_ms", [*SMALL, override]).phases()


def test_the_denoiser_is_damped_when_the_predictor_is_frozen_too(objective):
    for weight in objective.model.diffusion.parameters():
        weight.grad = torch.ones_like(weight)
    objective.passes("joint", 0)[1].adjust_gradients()
    assert objective.model.diffusion.denoiser.output.bias.grad[0] == pytest.approx(0.01)


class QuietObjective(StyleTts2Objective):
    def __init__(self, loudness: float, **kwargs):
        super().__init__(**kwargs)
        self.loudness = loudness

    def further_losses(self, forward, plan, fake, real):
        return {"loudness": self.loudness * fake.square().mean()}


def test_a_subclass_adds_a_loss_on_the_wave_and_passes_its_other_arguments_on(monkeypatch):
    monkeypatch.setattr(styletts2, "QuietObjective", QuietObjective, raising=False)
    target = f"objective._target_={styletts2.__name__}.QuietObjective"
    objective = objective_of("styletts2_ms", [*SMALL, target, "+objective.loudness=2"])
    terms = run(objective, "acoustic", batch_of()).groups["generator"]
    assert set(terms) == {"mel", "loudness"}
    terms["loudness"].backward()
    assert objective.model.decoder.generator.output.bias.grad.any()
    assert objective.passes("acoustic", 0)[0].static is None  # until it says that it keeps the rules


def test_the_forced_losses_are_those_of_every_path_counted_out():
    torch.manual_seed(0)
    tokens, logits, attention = torch.tensor([[0, 2, 1, 2, 0]]), torch.randn(1, 8, 3), torch.rand(1, 6, 8)
    posteriors = logits[0].softmax(1)
    scores, occupancy = posteriors / posteriors.mean(0), torch.zeros(8, 5)
    for first, *moves in product((0, 1), repeat=8):  # a path may leave out either boundary token
        if (path := torch.tensor([first, *moves]).cumsum(0))[-1] in (3, 4):
            occupancy[range(8), path] += scores[range(8), tokens[0, path]].prod()
    occupancy /= occupancy.sum(1, keepdim=True)
    expected = {
        "frame": -(occupancy * posteriors[:, tokens[0]].log()).sum() / 5,
        "guide": -(occupancy / occupancy.sum(0) * attention[0, 1:].T.log()).sum() / 5,
    }
    padded = Recognition(F.pad(logits, (0, 0, 0, 3)), None, F.pad(attention, (0, 3, 0, 2)))
    found = forced_losses(padded, F.pad(tokens, (0, 2)), torch.tensor([8]), torch.tensor([5]))
    torch.testing.assert_close(found, expected)


def test_the_discriminators_of_vits_serve_too():
    own = [item for item in SMALL if not item.startswith("objective.discriminators")]
    objective = objective_of("styletts2_ms", [*own, "discriminators=small"])
    bias = objective.discriminators.members[0].output.bias
    bias.data.fill_(7)
    for phase in "aligner", "tma", "prosody":
        objective.begin_phase(phase)
    assert bias.abs() < 1
    assert run(objective, "joint", batch_of()).groups["discriminator"]["discriminator"].isfinite()


def test_finding_the_input_limits_loads_no_speech_lm(tmp_path):
    config = settings_of("styletts2_ms", [*SMALL, f"objective.adversary.speech_lm.source={tmp_path}"])  # it is empty
    assert input_limits(config).extra_texts


def test_a_plbert_that_comes_trained_learns_at_the_lower_rate():
    def rate():
        objective.note_fresh(Fresh(pretrained_parts=objective.pretrained_parts()))
        return objective.phases()[-1].part_settings["plbert"]["lr"]

    objective = objective_of("styletts2_ms", [*SMALL, "objective.pretrained_plbert_lr=1e-5"])
    assert rate() == 1e-3
    optimizer = torch.optim.AdamW(objective.model.plbert.parameters())
    objective.model.embed_text(torch.tensor([0, 1, 2])).text[..., 0].sum().backward()
    optimizer.step()
    assert rate() == 1e-5


@pytest.mark.parametrize("rate", [8000, 22050, 24000])
def test_the_speech_lm_hears_what_torchaudio_resamples(rate):
    waves = torch.randn(2, 1001)
    assert torch.equal(StaticResample(rate, 16000)(waves), Resample(rate, 16000)(waves))
