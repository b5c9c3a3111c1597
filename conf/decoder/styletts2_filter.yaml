# @package model.decoder.generator
# For a CPU, and not the paper's: pulses and noise through learned filters.
_target_: tts_trainer.models.styletts2.FilterGenerator
channels: 96
style_width: ${model.acoustic_encoder.style_width}
kernel: 3
dilations: [1, 3]
coefficients: 48
window_hops: 3
