sample_rate: 8000
fft_size: 256
window_length: 256
hop_length: 128
mel_bands: 40
