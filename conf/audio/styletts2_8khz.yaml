sample_rate: 8000
fft_size: 512
window_length: 400
hop_length: 100
mel_bands: 40
