# Teaches Kokoro-82M a new voice, on a CPU or a GPU. The longer the run, the more of the model it trains.
defaults:
  - override /model: kokoro

size: base
init_from: onnx-community/Kokoro-82M-v1.0-ONNX/onnx/model.onnx
data: {validation_share: 0.08, min_validation_clips: 4, max_validation_clips: 16}
trainer: {fill_budget: false}
checkpoint: {every_minutes: 10, per_run: 8}
scoring: {step_seconds: 2.5}

choices:
  _target_: tts_trainer.models.kokoro.KokoroChoices
  last_phase: auto
  text: auto
  speech: auto
  precision: auto
  options:
    last_phase:
      everything: {}
      layers:
        objective:
          discriminators: null
          phases: {discriminators: 0, everything: 0}
        trainer: {max_steps: 1000}
    text:
      frozen: {}
      new_language:
        objective:
          phases: {style: 50, adapters: 10, layers: 0, language: 2000}
          weights: {contrast: 10}
    speech:
      usual: {}
      little:
        objective:
          phases: {recordings: 20, style: 50, adapters: 20}
          phase_optimizers: {layers: {trunk: {lr: 1.5e-4}}}  # the schedule has nearly halved it when that phase begins
        trainer: {max_steps: 200}
        checkpoint: {per_run: 4}
    precision:
      usual: {}
      bf16: {trainer: {precision: bf16}}
