# @package _global_
# StyleTTS 2 at the paper's size. A frame is two mel frames: 25 ms at this rate.
defaults:
  - /audio: styletts2_24khz
  - /plbert: base
  - /decoder: styletts2_istft
  - /discriminators: styletts2
  - _self_

family: styletts2

text:
  convention: boundaries

model:
  _target_: tts_trainer.models.styletts2.StyleTts2
  conditions: null  # columns that it takes, such as [emotion]. Unless it is [], several languages are one too
  filter_rate: 16000  # that the mel bands are laid out for; published weights need 16000 at any sample rate
  edge_samples: 5000  # of silence, added at each end of every clip
  bridged_pitch: false  # carry pitch through short consonants, as published weights expect
  text_encoder:
    _target_: tts_trainer.models.styletts2.TextEncoder
    width: 512
    layers: 3
    kernel: 5
    dropout: 0.2
  acoustic_encoder:
    _target_: tts_trainer.models.styletts2.StyleEncoder
    channels: [64, 128, 256, 512, 512]
    style_width: 128
  prosodic_encoder: ${model.acoustic_encoder}
  predictor:
    _target_: tts_trainer.models.styletts2.ProsodyPredictor
    width: 512
    style_width: ${model.acoustic_encoder.style_width}
    layers: 3
    max_duration: 50  # frames
    dropout: 0.2
    duration_dropout: 0.5
    pitch_unit: ${model.decoder.pitch_unit}
  decoder:
    _target_: tts_trainer.models.styletts2.Decoder
    text_width: ${model.text_encoder.width}
    width: 1024
    reminder_width: 64
    blocks: 4
    pitch_unit: 1  # hertz; 100 learns sooner, and published weights need 1
  diffusion:
    _target_: tts_trainer.models.styletts2.StyleDiffusion
    text_dropout: 0.1
    log_levels: [-3.0, 1.0]  # EDM's P_mean and P_std: the distribution of ln(sigma) in training
    denoiser:
      _target_: tts_trainer.models.styletts2.Denoiser
      style_width: ${model.acoustic_encoder.style_width}
      text_width: ${model.plbert.width}
      max_tokens: ${model.plbert.max_tokens}
      blocks: 3
      heads: 8
      head_width: 64
      multi_speaker: true

objective:
  _target_: tts_trainer.models.styletts2.StyleTts2Objective
  phases:  # shares of the run, in this order; 0 leaves a phase out
    aligner: 20
    acoustic: 50
    tma: 150
    prosody: 20
    diffusion: 30
    joint: 50
    finetune: 0
    finetune_diffusion: 0
    finetune_joint: 0
  stage_optimizers:  # stage -> part -> where it differs from `optimizer`
    aligner:
      aligner: {lr: 5.0e-4}
    stage1: {}
    stage2:
      speaker_styles: {lr: 1.0e-2, weight_decay: 0}
      plbert: {lr: 1.0e-4, betas: [0.9, 0.99], weight_decay: 0.01}
      acoustic_encoder: {lr: 1.0e-5, betas: [0.0, 0.99]}
      decoder: ${.acoustic_encoder}
    finetune:
      speaker_styles: ${..stage2.speaker_styles}
      plbert: {lr: 1.0e-5, betas: [0.9, 0.99], weight_decay: 0.01}
      acoustic_encoder: {betas: [0.0, 0.99]}
      decoder: ${.acoustic_encoder}
  pretrained_plbert_lr: 1.0e-5  # at most, for a PL-BERT that init_from brings trained
  aligner:
    _target_: tts_trainer.models.styletts2.Aligner
    channels: 256
    stages: 6
    dilations: [1, 3, 9]
    width: 128
    embedding_width: 512
    location_filters: 32
    location_kernel: 63
    dropout: 0.2
    output_dropout: 0.5
    corruption: 0.1
  mel_loss:
    _target_: tts_trainer.models.styletts2.MelLoss
    resolutions: [[1024, 120, 600], [2048, 240, 1200], [512, 50, 240]]  # FFT size, hop, window
    bands: 128
  adversary:  # null trains without a speech LM
    _target_: tts_trainer.models.styletts2.SlmAdversarialLoss
    speech_lm:
      _target_: tts_trainer.models.styletts2.SpeechLm
      source: microsoft/wavlm-base-plus  # a hub id, a folder, or untrained
    head_channels: [64, 128, 256, 256]
    head_every: 10  # steps
    min_frames: 200
    max_frames: 250
    clip_share: 0.5
    norm_limit: 5  # of the predictor's gradient in this pass
    damping: 0.01  # of the duration head's and the denoiser's
  recompute: false  # the generator's activations in the backward pass: less memory, more time, the same result
  cache_alignments: true  # while the aligner is frozen
  sampling:
    window_frames: 200  # at most, of each clip, for the decoder
    reference_frames: 96
    soft_alignment_share: 0.5
    pitch_smoothing: [1, 3, 7]
    energy_smoothing: [1, 3, 7, 15]
    few_shapes: true  # size tokens and windows by a shard's length class, so that a GPU can reuse its plans and graphs
  weights:
    frame: 1  # these two pre-train the aligner on a forced alignment
    guide: 1
    ctc: 0  # these two are enough for single words
    diagonal: 0
    recognition: 1
    monotonic: 10
    mel: 5
    speech_lm: 1
    adversarial: 1
    feature: 2
    relative: 1
    duration: 1
    duration_logits: 20
    pitch: 0.1
    energy: 1
    diffusion: 1
    sampled_style: 1
    speaker_style: 1
    speech_lm_adversarial: 1

cpu_advice: Here, size=tiny learns a small vocabulary in minutes, and recipe=kokoro_finetune adapts a published voice.
batch: {step_seconds: 128, device_seconds: 32, seconds: auto}  # the paper's 16 clips, on its four GPUs
trainer: {max_epochs: 320, max_steps: 400000}  # the phases' shares are then the paper's epochs
optimizer: {lr: 1.0e-4, betas: [0.85, 0.99], weight_decay: 1.0e-4}
schedule: {final: 1.0}
