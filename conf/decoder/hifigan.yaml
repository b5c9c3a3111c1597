# @package model.decoder
# HiFi-GAN V1, as in the paper.
_target_: tts_trainer.models.vits.HifiGanDecoder
latent_channels: ${model.text_encoder.latent_channels}
speaker_channels: ${model.speaker_channels}
channels: 512
strides: [8, 8, 2, 2]  # their product is audio.hop_length
upsample_kernels: [16, 16, 4, 4]
block_kernels: [3, 7, 11]
block_dilations: [[1, 3, 5], [1, 3, 5], [1, 3, 5]]
paired_convs: true
