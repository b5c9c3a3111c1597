# Single words at 8 kHz, such as spoken digits, in minutes on a CPU.
defaults:
  - override /audio: 8khz
  - override /excitation: none
  - override /discriminators: none

size: tiny
data: {loudness: -20}
model:
  text_encoder: {dropout: 0.0}
  duration_predictor: {dropout: 0.0}
  decoder: {fft_size: 256, fft_hop: 64}
objective: {window_frames: 20}
trainer: {max_steps: 7000}
checkpoint: {every_steps: 3000}
synthesis: {noise: 0.1}
