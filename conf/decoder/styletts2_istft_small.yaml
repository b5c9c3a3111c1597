# @package model.decoder.generator
# For a CPU: one stage, and longer spectra.
_target_: tts_trainer.models.styletts2.IstftGenerator
channels: 128
style_width: ${model.acoustic_encoder.style_width}
rates: [5]
kernels: [3]
dilations: [1, 3]
source_kernels: [3]
partials: 9
fft_size: 160
fft_hop: 40
phase_range: 3.14
