# @package model.decoder.generator
# After HiFi-GAN, as in the LibriTTS model.
_target_: tts_trainer.models.styletts2.HifiGanGenerator
channels: 512
style_width: ${model.acoustic_encoder.style_width}
rates: [10, 5, 3, 2]  # their product is audio.hop_length
kernels: [3, 7, 11]
dilations: [1, 3, 5]
source_kernels: [7, 7, 7, 11]
partials: 9
