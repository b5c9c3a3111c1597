# StyleTTS 2's aligner and first stage. It cannot speak from text until styletts2_stage2 has followed.
defaults:
  - styletts2_ms

objective:
  phases: {prosody: 0, diffusion: 0, joint: 0}
trainer: {max_epochs: 220}  # its share of the whole run's 320
