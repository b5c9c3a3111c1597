# @package model.duration_predictor
_target_: tts_trainer.models.vits.StochasticDurationPredictor
channels: ${model.text_encoder.channels}
speaker_channels: ${model.speaker_channels}
kernel: 3
layers: 3
couplings: 4
inner_channels: null  # as channels
dropout: 0.5
