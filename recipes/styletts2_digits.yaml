# StyleTTS 2 for single words at 8 kHz, on a CPU, with no discriminators and no speech LM.
defaults:
  - styletts2_ms
  - override /audio: styletts2_8khz
  - override /discriminators: none

size: tiny

data: {loudness: -20}
model:
  edge_samples: 400
  text_encoder: {dropout: 0.0}
  decoder:
    width: 128
    generator: {channels: 128}
objective:
  phases: {aligner: 3, acoustic: 4, tma: 56, prosody: 20, diffusion: 5, joint: 12}
  stage_optimizers:
    stage2:  # high, since the schedule has run far down by then
      plbert: {lr: 3.0e-3}
      predictor: {lr: 5.0e-3}
      diffusion: {lr: 1.0e-2}
      acoustic_encoder: {lr: 4.0e-3, betas: [0.85, 0.99]}
  mel_loss:
    resolutions: [[256, 64, 200], [512, 128, 400]]
    bands: 48
  adversary: null
  sampling: {soft_alignment_share: 0.25}
batch: {seconds: 5}
trainer: {max_steps: 10000}
schedule: {final: 0.03}
checkpoint: {every_steps: 2500}
