# Adapt the VITS voice in init_from to your recordings, on a GPU or a CPU.
defaults:
  - /excitation@choices.options.source.grafted.model.decoder: harmonic
  - /decoder@choices.options.objective.new_decoder.model.decoder: istft_small
  - /excitation@choices.options.objective.new_decoder.model.decoder: harmonic
  - /discriminators@choices.options.objective.new_decoder.objective.discriminators: mel

size: base
model: {speaker_channels: 64}  # used if that voice has no speaker table
cpu_advice: null
data: {validation_share: 0.08, min_validation_clips: 4, max_validation_clips: 32}
batch: {step_seconds: 120, max_step_seconds: null}
optimizer: {lr: 1.0e-4}
schedule: {shape: cosine, warmup: 0.01, final: 0.1}
trainer: {max_epochs: 1000, max_steps: 20000, fill_budget: false}
checkpoint: {every_steps: 1000, per_run: 12}
scoring: {step_seconds: 0.5}

choices:  # a new run settles each `auto` in this order, and prints why. A key that you give wins over any option
  _target_: tts_trainer.models.vits.finetuning.FinetuneChoices
  objective: auto
  teacher: auto
  prior: auto
  source: auto
  recovery: auto
  frozen: auto
  precision: auto

  options:
    objective:
      adversarial: {}
      new_decoder:  # and the discriminators of `defaults`
        model:
          decoder: {channels: 192, emphasis: 0.4, source: {channels: 96}}
        objective:
          _target_: tts_trainer.models.vits.new_decoder.NewDecoderObjective
          noise: 0.33
          discriminators_from: 0.1
          catch_up: null
          pad_to_class: false
          token_multiple: 1
          weights: {mel: 20, adversarial: 2}
        batch: {step_seconds: 6}
        optimizer:
          lr: 2.0e-3
          betas: [0.9, 0.99]
          overrides: {duration_predictor: {lr: 2.0e-4}, discriminators: {lr: 1.0e-3, betas: [0.8, 0.99]}}
        trainer: {max_epochs: 90, max_steps: 10000, average_decay: 0.99}
        checkpoint: {every_steps: 500}
        synthesis: {noise: 0, duration_noise: 0}

    teacher:
      none: {}
      kokoro:
        teacher:
          recipe: kokoro_finetune
          overrides:  # its short phases, and no time for saves or scores on the way
            choices: {speech: little}
            trainer: {max_steps: 600, max_epochs: 70}
            checkpoint: {per_run: null, keep: 1}
            scoring: {clips: 0}
        trainer: {max_steps: 20000}
        checkpoint: {every_steps: 2000, per_run: 8}

    prior:
      usual: {}
      trained:  # for new_decoder
        objective:
          _target_: tts_trainer.models.vits.new_decoder.TrainedPriorObjective
          noise: 0
          pad_to_class: true  # with a shape for each of many clips, a CPU would compile kernels at every step
          token_multiple: 16
        optimizer:
          overrides: {text_encoder: {lr: 3.0e-4}, flow: {lr: 3.0e-4}}

    source:
      unchanged: {}
      grafted: {}  # the decoder gains the source of `defaults`

    recovery:  # the shares of the run
      none: {}
      brief:
        objective:
          catch_up: {generated: 0.05, recorded: 0, rest: 0.9}
        optimizer:
          overrides: {posterior_encoder: {lr: 5.0e-4}}
      full: {}  # as the model states them

    frozen:
      nothing: {}
      text: {optimizer: {frozen: [text_encoder]}}

    precision:
      usual: {}
      bf16: {trainer: {precision: bf16}}
