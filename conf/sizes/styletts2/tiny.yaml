# @package _global_
# Learns a small vocabulary in minutes on a CPU, offline.
defaults:
  - override /audio: styletts2_16khz
  - override /plbert: tiny
  - override /decoder: styletts2_filter
  - override /discriminators: styletts2_small

model:
  filter_rate: ${audio.sample_rate}
  edge_samples: 800
  text_encoder: {width: 64, layers: 2, dropout: 0.05}
  acoustic_encoder: {channels: [8, 16, 32, 32], style_width: 16}
  predictor: {width: 64, layers: 1, max_duration: 20, dropout: 0.05, duration_dropout: 0.1}
  decoder: {width: 96, reminder_width: 32, blocks: 2, pitch_unit: 100}
  diffusion:
    denoiser: {blocks: 1, heads: 2, head_width: 16}

objective:
  phases: {aligner: 18, acoustic: 34, tma: 12, prosody: 20, diffusion: 8, joint: 8}
  stage_optimizers:
    aligner:
      aligner: {lr: 3.0e-3}
    stage2:
      plbert: {lr: 1.0e-3}
      acoustic_encoder: {lr: 5.0e-4}
      speaker_styles: {lr: 3.0e-2}
  pretrained_plbert_lr: null
  aligner:
    channels: 64
    stages: 1
    width: 64
    embedding_width: 32
    location_filters: 8
    location_kernel: 15
    dropout: 0.1
    output_dropout: 0.1
  mel_loss:
    resolutions: [[512, 128, 400], [1024, 256, 800]]
    bands: 64
  adversary:
    speech_lm: {source: untrained}
    head_channels: [16, 32]
    head_every: 2
    min_frames: 24
    max_frames: 40
  cache_alignments: false  # like few_shapes, it pays on a GPU
  sampling: {window_frames: 40, pitch_smoothing: [1], energy_smoothing: [1, 3], few_shapes: false}
  weights: {mel: 20, frame: 0, guide: 0, ctc: 1, diagonal: 5}

cpu_advice: null
batch: {step_seconds: null, seconds: 6}
trainer: {max_epochs: null, max_steps: 2800}
optimizer: {lr: 2.5e-3, clip_norm: 100}
schedule: {shape: cosine, warmup: 0.005, final: 0.2}
checkpoint: {every_steps: 1000}
