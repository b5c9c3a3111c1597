# StyleTTS 2 for one speaker: the aligner and both stages, in order.
defaults:
  - styletts2_ms

model:
  diffusion:
    denoiser: {multi_speaker: false}
