# Adapts a whole StyleTTS 2 voice to a new corpus. Set init_from to its run.
defaults:
  - styletts2_ms

objective:
  phases:
    aligner: 0
    acoustic: 0
    tma: 0
    prosody: 0
    diffusion: 0
    joint: 0
    finetune: 10
    finetune_diffusion: 20
    finetune_joint: 20

trainer: {max_steps: 5000}
