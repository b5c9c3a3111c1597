# Pre-trains StyleTTS 2's PL-BERT. data.path is a file with a text on each line.
defaults:
  - override /model: plbert
