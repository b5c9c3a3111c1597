# @package _global_
defaults:
  - /data: default
  - /recognizer
  - _self_

data: {denoise: false, keep_music: true}  # the recordings are scored as they are
voice: null  # given a run folder, every kept checkpoint is scored and ranked
base: auto  # any voice to compare it with, by a paired test; auto is the init_from of its run
report: null  # FILE.json; a page for listening is written beside it
max_clips: 100
conditions: null  # the columns under whose names the clips are said. null: all that the voice has names for
seed: 0
device: auto
allow: []  # classes of your own that the voice may name, in full, such as [toy.Hummer]
