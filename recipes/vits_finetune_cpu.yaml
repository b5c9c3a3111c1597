# Kept so that its runs resume. Start new ones with vits_finetune_cpu_v2, whose voices are understood far better.
defaults:
  - vits_finetune
  - override /discriminators: none

objective:  # two losses stand in for the discriminators, and keep the pitch
  window_frames: 64
  spectral_fft_sizes: [2048]
  weights: {mel: 30, spectral: 10, periodicity: 20}
batch: {seconds: 12}
optimizer:
  lr: 3.0e-4
  overrides:
    decoder: {lr: 1.5e-4}
  frozen: [text_encoder]
trainer: {max_steps: 1400, average_decay: 0.99}
checkpoint: {every_steps: 350}
synthesis: {noise: 0.45, duration_noise: 0.2}
