sample_rate: 24000
fft_size: 2048
window_length: 1200
hop_length: 300
mel_bands: 80
