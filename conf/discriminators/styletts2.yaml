# @package objective.discriminators
_target_: tts_trainer.models.styletts2.PeriodAndResolutionDiscriminators
periods: [2, 3, 5, 7, 11]
period_channels: [32, 128, 512, 1024, 1024]
resolutions: ${oc.select:objective.mel_loss.resolutions,[[1024,120,600],[2048,240,1200],[512,50,240]]}  # VITS has no such loss
resolution_channels: 32
