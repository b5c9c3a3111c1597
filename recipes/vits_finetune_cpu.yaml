# Kept for commands that name it. Use vits_finetune, which suits itself to a CPU.
defaults:
  - override /discriminators: none

size: base
model: {speaker_channels: 64}
objective:  # two losses stand in for the discriminators, and keep the pitch
  pad_to_class: false
  window_frames: 64
  spectral_fft_sizes: [2048]
  weights: {mel: 30, spectral: 10, periodicity: 20}
cpu_advice: null
batch: {step_seconds: 12}
optimizer:
  lr: 3.0e-4
  overrides:
    decoder: {lr: 1.5e-4}
  frozen: [text_encoder]
schedule: {shape: cosine, warmup: 0.01, final: 0.1}
trainer: {max_epochs: null, max_steps: 1400, average_decay: 0.99}
checkpoint: {every_steps: 350}
synthesis: {noise: 0.45, duration_noise: 0.2}
