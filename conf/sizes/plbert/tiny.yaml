# @package _global_
# For StyleTTS 2 at its size `tiny`.
defaults:
  - override /plbert: tiny

cpu_advice: null
batch: {step_seconds: 100}
trainer: {max_epochs: null, max_steps: 2000}
optimizer: {lr: 2.0e-3}
schedule: {shape: cosine, warmup: 0.05, final: 0.05}
