sample_rate: 16000
fft_size: 1024
window_length: 800
hop_length: 200
mel_bands: 40
