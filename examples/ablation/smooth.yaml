# VITS with a smoothness loss on its latent.
defaults:
  - vits_ms

objective:
  _target_: smooth.SmoothLatent
  smoothness: 1.0

callbacks:
  history: {_target_: smooth.History, figure: validation/roughness}

trainer: {max_steps: 200, validate_every_steps: 20}
