# @package model.decoder
# The decoder of Piper's low and medium voices.
_target_: tts_trainer.models.vits.HifiGanDecoder
latent_channels: ${model.text_encoder.latent_channels}
speaker_channels: ${model.speaker_channels}
channels: 256
strides: [8, 8, 4]
upsample_kernels: [16, 16, 8]
block_kernels: [3, 5, 7]
block_dilations: [[1, 2], [2, 6], [3, 12]]
paired_convs: false
