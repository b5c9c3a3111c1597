# @package _global_
defaults:
  - /data: default
  - /recognizer  # recognizer=null leaves the error rates out
  - _self_

voice: null  # given a run folder, every kept checkpoint is scored and ranked
report: null  # FILE.json; a page for listening is written beside it
max_clips: 100
seed: 0
device: auto
allow: []  # classes of your own that the voice may name, in full, such as [toy.Hummer]
