# @package _global_
# For an hour or two of sentences, and a few hours of a CPU. Offline, with no speech LM.
defaults:
  - override /audio: styletts2_16khz
  - override /plbert: small
  - override /decoder: styletts2_filter
  - override /discriminators: styletts2_small

model:
  filter_rate: ${audio.sample_rate}
  edge_samples: 1600
  bridged_pitch: true
  text_encoder: {width: 128, layers: 3, dropout: 0.1}
  acoustic_encoder: {channels: [4, 8, 16, 32], style_width: 16}
  predictor: {width: 128, layers: 2, max_duration: 30, dropout: 0.1, duration_dropout: 0.2}
  decoder:
    width: 192
    reminder_width: 64
    blocks: 2
    pitch_unit: 100
    generator: {channels: 160}
  diffusion:
    denoiser: {blocks: 1, heads: 2, head_width: 32}

objective:
  phases: {aligner: 15, acoustic: 55, tma: 5, prosody: 16, diffusion: 4, joint: 5}
  stage_optimizers:
    aligner:
      aligner: {lr: 3.0e-3}
    stage1:
      aligner: {lr: 2.0e-4}
    stage2:  # the schedule has run far down by then
      plbert: {lr: 2.0e-3}
      predictor: {lr: 4.0e-3}
      diffusion: {lr: 6.0e-3}
      acoustic_encoder: {lr: 5.0e-4, betas: [0.85, 0.99]}
      speaker_styles: {lr: 3.0e-2}
  pretrained_plbert_lr: null
  aligner:
    channels: 96
    stages: 1
    width: 64
    embedding_width: 64
    location_filters: 8
    location_kernel: 15
    dropout: 0.1
    output_dropout: 0.1
    corruption: 0
  mel_loss:
    resolutions: [[512, 128, 400], [1024, 256, 800]]
    bands: 80
  adversary: null
  sampling: {window_frames: 160, soft_alignment_share: 0, pitch_smoothing: [1, 3], energy_smoothing: [1, 3, 7], few_shapes: false}
  weights: {mel: 45}

cpu_advice: null
batch: {step_seconds: null, seconds: 10}
trainer: {max_epochs: null, max_steps: 50000}
optimizer: {lr: 2.0e-3, clip_norm: 100}
schedule: {shape: cosine, warmup: 0.005, final: 0.2}
