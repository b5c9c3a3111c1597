# VITS for little compute: an inverse-STFT decoder, light discriminators, and a start without them.
defaults:
  - vits_ms
  - override /decoder: istft
  - override /discriminators: light

model:
  posterior_encoder: {log_input: true}
objective:
  discriminators_from: 0.2
