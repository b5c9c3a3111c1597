# @package objective.discriminators
_target_: tts_trainer.models.styletts2.PeriodAndResolutionDiscriminators
periods: [2, 3, 5, 7, 11]
period_channels: [32, 128, 512, 1024, 1024]
resolutions: ${objective.mel_loss.resolutions}
resolution_channels: 32
