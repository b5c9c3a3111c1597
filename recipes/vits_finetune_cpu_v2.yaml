# Kept for commands that name it. Use vits_finetune, which suits itself to a CPU.
defaults:
  - override /discriminators: none

size: base
model: {speaker_channels: 64}
objective:  # two losses stand in for the discriminators: short spectra keep the consonants, and the rest the pitch
  pad_to_class: false
  window_frames: 128
  spectral_fft_sizes: [256, 512, 2048]
  weights: {mel: 45, spectral: 30, periodicity: 20}
cpu_advice: null
batch: {step_seconds: 12}
optimizer:
  lr: 5.0e-4
  overrides:
    decoder: {lr: 4.0e-4}
    flow: {lr: 3.0e-4}
  frozen: [text_encoder]
schedule: {shape: cosine, warmup: 0.01, final: 0.1}
trainer: {max_epochs: null, max_steps: 2400, average_decay: 0.99}
checkpoint: {every_steps: 600}
synthesis: {noise: 0.45}
