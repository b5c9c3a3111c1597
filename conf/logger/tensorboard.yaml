# Curves, samples and pictures in run_dir/tensorboard.
tensorboard:
  _target_: tts_trainer.engine.loop.board.Board
