# Curves in run_dir/csv/metrics.csv.
csv:
  _target_: tts_trainer.engine.loop.trackers.CsvTable
