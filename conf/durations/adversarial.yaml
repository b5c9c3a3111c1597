# @package model.duration_predictor
# VITS2's, which draws durations from noise once a duration_discriminator has trained it.
_target_: tts_trainer.models.vits.AdversarialDurationPredictor
channels: ${model.text_encoder.channels}
speaker_channels: ${model.speaker_channels}
inner_channels: 256
kernel: 3
dropout: 0.5
