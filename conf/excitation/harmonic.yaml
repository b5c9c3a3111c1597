# @package model.decoder
# A pitch predictor, and pulses at that pitch for the decoder to shape.
source:
  _target_: tts_trainer.models.vits.HarmonicSource
  latent_channels: ${model.text_encoder.latent_channels}
  speaker_channels: ${model.speaker_channels}
  channels: ${model.text_encoder.channels}
  kernel: 3
  layers: 3
