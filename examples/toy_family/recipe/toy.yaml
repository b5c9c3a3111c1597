# A toy family, to show the contract.
defaults:
  - override /model: toy

batch: {seconds: 4}
optimizer: {lr: 1.0e-2}
trainer: {max_steps: 40}
