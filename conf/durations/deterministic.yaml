# @package model.duration_predictor
_target_: tts_trainer.models.vits.DeterministicDurationPredictor
channels: ${model.text_encoder.channels}
speaker_channels: ${model.speaker_channels}
inner_channels: 256
kernel: 3
dropout: 0.5
