# VITS for one speaker.
model:
  speaker_channels: 0
