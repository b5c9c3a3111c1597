# @package _global_
# Fine-tuning Kokoro. The networks come from init_from, and these sizes only stand in for its own.
defaults:
  - /audio: styletts2_24khz
  - /plbert: base
  - /decoder: styletts2_istft
  - /discriminators: styletts2
  - _self_

family: styletts2

text:
  convention: kokoro

model:
  _target_: tts_trainer.models.kokoro.Kokoro
  conditions: null  # columns that it takes, such as [emotion]. Unless it is [], several languages are one too
  text_encoder: {_target_: tts_trainer.models.styletts2.TextEncoder, width: 512, layers: 3, kernel: 5, dropout: 0.2}
  predictor:
    _target_: tts_trainer.models.styletts2.ProsodyPredictor
    width: 512
    style_width: 128
    layers: 3
    max_duration: 50
    dropout: 0.2
    duration_dropout: 0.5
    pitch_unit: 1
  decoder:
    _target_: tts_trainer.models.styletts2.Decoder
    text_width: 512
    width: 1024
    reminder_width: 64
    blocks: 4
    pitch_unit: 1
    generator: {style_width: 128}

objective:
  _target_: tts_trainer.models.kokoro.KokoroObjective
  phases:  # steps, in this order; 0 leaves a phase out. A short run ends in an early one, and the last has no end
    generated_speech: 8
    recordings: 60
    style: 80
    adapters: 120
    layers: 2000
    language: 0
    discriminators: 1000
    everything: 1
  phase_optimizers:  # phase -> part -> where it differs from `optimizer`, from that phase on
    style:
      speaker_styles: {lr: 2.0e-2}
    adapters:
      speaker_styles: {lr: 5.0e-3}
      decoder_adapters: {lr: 2.0e-3}
      predictor_adapters: {lr: 1.0e-3}
    layers:
      speaker_styles: {lr: 1.0e-3}
      decoder_adapters: {lr: 5.0e-4}
      predictor_adapters: {lr: 2.0e-4}
    language:
      text_encoder: {lr: 2.0e-4}
      plbert: {lr: 2.0e-5}
    discriminators:
      discriminators: {lr: 2.0e-4}
    everything:
      plbert: {lr: 1.0e-5}
      text_encoder: {lr: 1.0e-5}
  mel_loss:
    _target_: tts_trainer.models.styletts2.MelLoss
    resolutions: [[1024, 120, 600], [2048, 240, 1200], [512, 50, 240]]  # FFT size, hop, window
    bands: 128
  pieces: 6  # of each clip that the generator decodes
  piece_frames: 16  # mel frames, of 12.5 ms
  window_frames: 240  # in place of the pieces, for the discriminators
  recompute: false
  weights:
    {mel: 10, timbre: 10, contrast: 0, duration: 2, edges: 0.1, pitch: 0.1, energy: 0.5, adversarial: 0.3, feature: 0.6}

data:
  loudness: -24  # about Kokoro's own
  trim_silence: 0.1  # each clip then gains Kokoro's own 0.2 s, and the voice learns to wait for both
batch: {step_seconds: 10, seconds: auto}
trainer: {max_steps: 10000}
optimizer: {lr: 5.0e-5, betas: [0.8, 0.99], weight_decay: 0}
schedule: {shape: cosine, final: 0.2}
