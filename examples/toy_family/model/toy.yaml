# @package _global_
defaults:
  - /audio: 8khz
  - _self_

family: toy
model:
  _target_: toy.Hummer
  channels: 16
objective:
  _target_: toy.HummerObjective
