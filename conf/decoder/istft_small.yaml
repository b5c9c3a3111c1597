# @package model.decoder
# The inverse-STFT decoder at a size for a CPU.
_target_: tts_trainer.models.vits.IstftDecoder
latent_channels: ${model.text_encoder.latent_channels}
speaker_channels: ${model.speaker_channels}
channels: 128
expansion: 3
layers: 4
kernel: 7
spectra_per_frame: 2
fft_hop: 128
fft_size: 512
