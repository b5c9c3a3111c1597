# @package _global_
# Learns sentences from nothing on one core.
defaults:
  - override /audio: 16khz
  - override /decoder: istft_small
  - override /excitation: harmonic
  - override /durations: deterministic
  - override /discriminators: mel

model:
  speaker_channels: 32
  text_encoder: {channels: 128, latent_channels: 32, inner_channels: 256, layers: 3, dropout: 0.05}
  posterior_encoder: {channels: 96, kernel: 3, layers: 3, log_input: true}
  flow: {channels: 64, layers: 2, couplings: 4}
  duration_predictor: {inner_channels: 96, dropout: 0.1}
  decoder: {channels: 192, source: {channels: 64}}

objective:
  discriminators_from: 0.5
  window_frames: 80
  weights: {adversarial: 2}

cpu_advice: null
batch: {step_seconds: 12, max_step_seconds: null}
trainer: {max_epochs: null, max_steps: 100000, average_decay: 0.99}
optimizer: {lr: 1.5e-3, betas: [0.9, 0.99], clip_norm: 100, overrides: {discriminators: {lr: 1.0e-3, betas: [0.8, 0.99]}}}
schedule: {shape: cosine, warmup: 0.02, final: 0.05}
synthesis: {noise: 0.1}
