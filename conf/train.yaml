# The keys of `train` and `check`. A size and then a recipe change these values, and overrides change those.
defaults:
  - _self_
  - recognizer
  - data: default
  - text: default
  - model: vits
  - logger: tensorboard  # csv, wandb, mlflow, none, or several: logger=[tensorboard,csv]
  - sizes: null  # chosen through the key `size`
  - stored_recipe: null  # chosen through the key `recipe`

size: auto  # tiny on the demo corpus, base on any other
seed: 1234
run_dir: runs/${recipe}
init_from: null  # weights to start from, with counters at zero; ignored on resume
init_sample_rate: null  # run those weights at another rate than their own; a lower one lowers their pitch
allow: []  # classes of your own that init_from may name, by their full names
cpu_advice: null  # what a recipe for GPUs says when it starts on a CPU
choices: {}  # what a recipe leaves to the first start, as vits_finetune does
report: null  # where `check` writes its report
listen: false  # whether `check` also compares each clip with its transcript, by the recognizer

batch:
  step_seconds: null  # padded audio in one step, which each model states; null is a shard for each device
  seconds: 120  # padded audio in one shard; auto measures at first start what the memory allows
  shards: auto  # shards in one step: as many as make step_seconds
  splits: 1  # each shard is cut into this many. A run that is out of memory doubles it, and goes on
  device_seconds: 60  # the least audio in a step that keeps a GPU busy. A smaller step takes fewer GPUs
  max_step_seconds: null  # up to which the recipe's step grows to fill more GPUs

trainer:
  accelerator: auto  # cuda if there is a GPU, else cpu
  devices: auto  # on each node: a count, or GPU numbers such as [0,2]; auto is every GPU, or one CPU process
  num_nodes: auto  # as torchrun or SLURM says
  strategy: ddp  # ddp: a process for each device; dp: a thread for each
  precision: auto  # fp32, bf16, fp16 or fp64; auto is the fastest that the hardware has
  deterministic: false  # deterministic CUDA kernels: slower, and a resume is then exact
  budget: null  # the time that you have, such as 8h: the run picks the steps that fit, and keeps to it
  fill_budget: true  # false makes the budget a ceiling, within which the recipe's max_epochs and max_steps hold
  max_epochs: null  # times through the corpus. A recipe's run ends at this or at max_steps, whichever comes first
  max_steps: 800000  # if you give it, the recipe's max_epochs does not count
  schedule_steps: auto  # the steps that phases and schedules spread over: max_steps at first start
  replans: []  # written by a run with a budget: each step at which it chose another length, and that length
  max_time: null  # save and stop this long after the command began, such as 90m, 12h or 12:00:00
  validate_every_steps: null  # null validates at each save
  max_restarts: 5  # in a row, without a new checkpoint in between
  max_skips: 5  # non-finite updates in a row that stop the run
  stall_seconds: 600  # a rank that is silent for this long counts as dead
  rehearse: true  # try every phase, validation and a save before a new run
  compile: false  # torch.compile the networks that the objective lists; it adds an hour to stall_seconds
  graphs: auto  # replay shards as CUDA graphs; auto is off until they have run on a GPU; emulate checks them on a CPU
  tf32: false  # let cuDNN round the inputs of float32 convolutions and LSTMs to 10 bits, which is faster
  cpu_kernels: auto  # faster convolutions on x86; auto is true unless the run has classes of your own
  gpu_layers: auto  # on a GPU: weights prepared once a shard, and channels-last unless the run has classes of your own
  profile_steps: 0  # trace this many steps into run_dir/traces
  average_decay: null  # such as 0.999: the saved voice is then a running average of the weights

optimizer:
  _target_: null  # AdamW, or a class such as torch.optim.SGD
  options: {}  # its further arguments: +optimizer.options.momentum=0.9
  lr: 2.0e-4
  betas: [0.8, 0.99]
  eps: 1.0e-9
  weight_decay: 0.01
  clip_norm: 1000  # of each parameter group's gradient
  overrides: {}  # for a group or a part: +optimizer.overrides.discriminator.lr=1e-4
  frozen: []  # groups or parts that are not trained, such as [text_encoder]

schedule:  # of the learning rate
  _target_: null  # in place of shape and final: a function (step, steps) -> share of the rate, or a torch scheduler
  options: {}  # its further arguments
  shape: exponential  # or cosine
  warmup: 0.0  # share of the run
  final: 0.15  # share of the first rate that is left at the end

checkpoint:  # each save also refreshes the voice and the samples
  every_steps: 5000
  every_minutes: 20
  per_run: null  # also this many saves spread over the run, and one at the end of each phase
  keep: 3  # the latest ones; the best is kept too

scoring:  # of what the voice says, at validation. It chooses the best checkpoint
  clips: 16  # held-out sentences, at most; 0 leaves the choice to the validation loss
  share: 0.08  # of the run's time, at most; null scores at every validation
  step_seconds: 0  # for that share, a faster step counts as this long
  patience: null  # stop after this many scorings without a clear gain
  restore_best: true  # once the scores have fallen, voice/ keeps the best checkpoint's weights

teacher:  # a large voice that learns the corpus first, and then reads further texts for the run to learn from
  recipe: null  # of its run, such as kokoro_finetune
  overrides: {}  # of that recipe: +teacher.overrides.trainer.max_steps=500
  voice: null  # in place of that run: a voice that has learnt the corpus's speakers already
  training_share: 0.2  # of trainer.budget, at most
  reading_share: 0.2  # likewise, beside what its training has left
  minutes: 120  # of its speech, at most
  recordings_share: 0.2  # of the audio that the run then trains on, at least

log:
  every_steps: 50
  sample_speakers: 32  # how many speakers get samples

callbacks: {}  # Lightning's, by any name: +callbacks.stop._target_=lightning.pytorch.callbacks.EarlyStopping

synthesis: {}  # the voice's default options

hydra:
  output_subdir: null  # the run folder has its own config.yaml
  sweep:  # where --multirun puts each run. Without a run_dir of yours, in runs/<recipe>_sweep
    dir: ${run_dir}
    subdir: ${hydra.job.override_dirname}
