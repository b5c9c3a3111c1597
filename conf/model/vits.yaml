# @package _global_
# VITS at the paper's size.
defaults:
  - /audio: 22khz
  - /decoder: hifigan
  - /excitation: none
  - /durations: stochastic
  - /discriminators: hifigan
  - _self_

family: vits

model:
  _target_: tts_trainer.models.vits.Vits
  conditions: null  # columns that it takes, such as [emotion]. Unless it is [], several languages are one too
  speaker_channels: 256  # 0: one speaker
  text_encoder:
    _target_: tts_trainer.models.vits.TextEncoder
    channels: 192
    latent_channels: 192
    inner_channels: 768
    heads: 2
    layers: 6
    kernel: 3
    window: 4
    dropout: 0.1
    speaker_channels: ${model.speaker_channels}
    knows_speaker: false  # VITS2
  posterior_encoder:
    _target_: tts_trainer.models.vits.PosteriorEncoder
    channels: ${model.text_encoder.channels}
    latent_channels: ${model.text_encoder.latent_channels}
    kernel: 5
    layers: 16
    speaker_channels: ${model.speaker_channels}
    log_input: false
  flow:
    _target_: tts_trainer.models.vits.Flow
    channels: ${model.text_encoder.channels}
    latent_channels: ${model.text_encoder.latent_channels}
    kernel: 5
    layers: 4
    couplings: 4
    speaker_channels: ${model.speaker_channels}
    transformer: false  # VITS2

objective:
  _target_: tts_trainer.models.vits.VitsObjective
  discriminators_from: 0.0  # the share of the run that passes without them
  window_frames: 32  # of each clip, for the decoder
  pad_to_class: true  # texts are padded to the longest in their clip's length class, so that a GPU meets few shapes
  token_multiple: 16  # and then to a multiple of this
  alignment_noise: 0.0  # VITS2: times the deviation of a clip's alignment scores
  alignment_noise_steps: 5000  # over which it falls to 0
  duration_discriminator: false  # VITS2
  spectral_fft_sizes: []
  weights: {mel: 45, spectral: 0, periodicity: 0, kl: 1, duration: 1, pitch: 20, adversarial: 1, feature: 2,
    duration_adversarial: 0.1}
  catch_up: {generated: 0.2, recorded: 0.05, discriminators: 0.05, rest: 0.7}  # when init_from lacks some networks

cpu_advice: Here, size=tiny learns a small vocabulary in minutes, and recipe=vits_finetune adapts a published voice.
batch: {step_seconds: 240, max_step_seconds: 1920, seconds: auto}  # about 32 clips as in Piper, up to the paper's 256
trainer: {max_epochs: 2000}

synthesis:
  noise: 0.667
  duration_noise: 0.8
