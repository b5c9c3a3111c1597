# StyleTTS 2 for the Free Spoken Digit Dataset (8 kHz, one word a clip), on a CPU.
defaults:
  - styletts2_ms
  - override /audio: styletts2_8khz

size: tiny

model:
  edge_samples: 400

objective:
  mel_loss:
    resolutions: [[256, 64, 200], [512, 128, 400]]
    bands: 48
  discriminators: {resolutions: [[128, 64, 128]]}
  adversary: null
