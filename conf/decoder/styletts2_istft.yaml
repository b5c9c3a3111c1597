# @package model.decoder.generator
# After iSTFTNet, as in the LJSpeech model and Kokoro.
_target_: tts_trainer.models.styletts2.IstftGenerator
channels: 512
style_width: ${model.acoustic_encoder.style_width}
rates: [10, 6]  # their product, times fft_hop, is audio.hop_length
kernels: [3, 7, 11]
dilations: [1, 3, 5]
source_kernels: [7, 11]
partials: 9
fft_size: 20
fft_hop: 5
phase_range: 1  # radians
