# @package _global_
voice: null  # a run folder or a checkpoint
data:  # as in training. The audio is trimmed and levelled as in that run
  path: null  # null is the run's own corpus
  columns: null
  audio_root: null
  encoding: null
  speakers: null
  merge_speakers: false
out: aligned  # a folder
device: auto
allow: []  # classes of your own that the run may name, in full, such as [mine.Objective]
