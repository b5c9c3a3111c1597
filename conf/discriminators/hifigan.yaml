# @package objective.discriminators
_target_: tts_trainer.nn.discriminators.WaveDiscriminators
scale_channels: [16, 64, 256, 1024, 1024, 1024]
periods: [2, 3, 5, 7, 11]
period_channels: [32, 128, 512, 1024, 1024]
