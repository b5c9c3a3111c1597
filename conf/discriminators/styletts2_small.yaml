# @package objective.discriminators
_target_: tts_trainer.models.styletts2.PeriodAndResolutionDiscriminators
periods: [2, 3]
period_channels: [4, 8, 16, 32]
resolutions: [[256, 256, 256]]
resolution_channels: 8
