sample_rate: 22050
fft_size: 1024
window_length: 1024
hop_length: 256
mel_bands: 80
