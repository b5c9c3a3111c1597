# @package _global_
# Piper's medium voices.
defaults:
  - override /decoder: hifigan_small

model:
  speaker_channels: 512
