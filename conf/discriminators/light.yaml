# @package objective.discriminators
# The paper's six, at a quarter of the width.
_target_: tts_trainer.nn.discriminators.WaveDiscriminators
scale_channels: [16, 64, 128, 256, 256, 256]
periods: [2, 3, 5, 7, 11]
period_channels: [16, 64, 128, 256, 256]
