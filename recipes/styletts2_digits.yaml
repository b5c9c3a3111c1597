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
  acoustic_encoder: {style_width: 4}  # it hears the whole word, and a wider one would pass the word on
  decoder:
    width: 128
    generator: {channels: 128}
objective:
  phases: {aligner: 3, acoustic: 2, tma: 66, prosody: 15, diffusion: 4, joint: 10}
  stage_optimizers:
    stage2:  # high, since the schedule has run far down by then
      plbert: {lr: 3.0e-3}
      predictor: {lr: 5.0e-3}
      diffusion: {lr: 1.0e-2}
      acoustic_encoder: {lr: 4.0e-3, betas: [0.85, 0.99]}
  mel_loss:
    resolutions: [[256, 40, 120], [512, 100, 320]]
    bands: 48
  adversary: null
  sampling:  # with a blurred energy, the decoder needs the alignment to be right
    soft_alignment_share: 0.5
    energy_smoothing: [3, 7, 15]
  weights: {diagonal: 2, monotonic: 4}
batch: {seconds: 5}
trainer: {max_steps: 10000}
schedule: {final: 0.03}
checkpoint: {every_steps: 2500}
synthesis: {alpha: 1.0, beta: 1.0, guidance: 1.5}  # a style for this word, and not the speaker's mean over all ten
