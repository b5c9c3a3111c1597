sample_rate: 16000
fft_size: 512
window_length: 512
hop_length: 256
mel_bands: 64
