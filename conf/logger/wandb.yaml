# Weights & Biases: curves, samples and pictures. Needs pip install ".[wandb]".
wandb:
  _target_: tts_trainer.engine.loop.trackers.WandbTracker
  project: tts_trainer
  offline: true  # into run_dir/wandb, for `wandb sync`; false sends them as they come
