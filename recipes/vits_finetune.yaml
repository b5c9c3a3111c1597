# Adapt the VITS voice in init_from to your recordings.
size: base
model: {speaker_channels: 64}  # used if that voice has no speaker table
cpu_advice: Use recipe=vits_finetune_cpu_v2, which takes under an hour.
batch: {step_seconds: 120}
optimizer: {lr: 1.0e-4}
schedule: {shape: cosine, warmup: 0.01, final: 0.1}
trainer: {max_epochs: 1000, max_steps: 20000}
checkpoint: {every_steps: 1000}
