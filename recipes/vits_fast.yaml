# VITS for little compute: an inverse-STFT decoder with a source, light discriminators, and a start without them.
defaults:
  - vits_ms
  - override /decoder: istft
  - override /excitation: harmonic
  - override /discriminators: light

model:
  posterior_encoder: {layers: 8, log_input: true}  # half the depth; synthesis from text does not use it
objective:
  discriminators_from: 0.2
