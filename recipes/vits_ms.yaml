# VITS for any number of speakers.
defaults:
  - override /model: vits
