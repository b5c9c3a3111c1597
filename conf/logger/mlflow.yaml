# MLflow: curves, with samples and pictures as artifacts. Needs pip install ".[mlflow]".
mlflow:
  _target_: tts_trainer.engine.loop.trackers.MlflowTracker
  experiment_name: tts_trainer
  tracking_uri: null  # a server's address; null is run_dir/mlflow/mlflow.db
