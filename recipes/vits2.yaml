# VITS2 (Kong et al. 2023, arXiv:2307.16430), for any number of speakers. Each of its changes can be made alone.
defaults:
  - vits_ms
  - override /durations: adversarial

model:
  flow: {transformer: true}
  text_encoder: {knows_speaker: true}
objective:
  alignment_noise: 0.01
  duration_discriminator: true
