# StyleTTS 2's second stage. Set init_from to a run of styletts2_stage1.
defaults:
  - styletts2_ms

objective:
  phases: {aligner: 0, acoustic: 0, tma: 0}
trainer: {max_epochs: 100}  # its share of the whole run's 320
