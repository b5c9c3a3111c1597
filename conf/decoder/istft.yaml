# @package model.decoder
# Spectra at the frame rate, and an inverse STFT.
_target_: tts_trainer.models.vits.IstftDecoder
latent_channels: ${model.text_encoder.latent_channels}
speaker_channels: ${model.speaker_channels}
channels: 384
expansion: 3
layers: 8
kernel: 7
spectra_per_frame: 2  # times fft_hop is audio.hop_length
fft_hop: 128
fft_size: 512
