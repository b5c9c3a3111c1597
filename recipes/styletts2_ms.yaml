# StyleTTS 2 for any number of speakers: the aligner and both stages, in order.
defaults:
  - override /model: styletts2
