# @package _global_
# StyleTTS 2's PL-BERT, trained on text alone.
defaults:
  - /audio: styletts2_24khz  # not used
  - /plbert: base
  - _self_

family: plbert

text:
  convention: boundaries

model:
  _target_: tts_trainer.models.styletts2.PlBertAlone

objective:
  _target_: tts_trainer.models.styletts2.MaskedWordObjective
  word_share: 0.15  # of the words, to restore

cpu_advice: Here, size=tiny trains in minutes.
batch: {step_seconds: 1000, seconds: auto}  # a second is 15 tokens
trainer: {max_epochs: 100, max_steps: 1000000}
optimizer: {lr: 1.0e-4, betas: [0.9, 0.999]}
schedule: {warmup: 0.01, final: 1.0}
