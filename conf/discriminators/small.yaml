# @package objective.discriminators
_target_: tts_trainer.nn.discriminators.WaveDiscriminators
scale_channels: [8, 16, 32, 64, 64]
periods: [2, 3, 5]
period_channels: [8, 16, 32, 64, 64]
