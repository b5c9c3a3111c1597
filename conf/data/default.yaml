# A manifest, a corpus folder, or a list of them (docs/corpora.md). null: the demo corpus.
path: null

# Needed only where the check says that it cannot tell.
columns: null     # the column order, such as [audio,speaker,text]; also normalized, phonemes, language, ignore
audio_root: null  # the folder that the manifest's audio paths start from
encoding: null    # of the text files, such as cp1251 or shift_jis. null: Unicode, or a guess that is printed

speakers: null         # train on these speakers only, such as [anna,ben]
without_speakers: []   # leave these speakers out
merge_speakers: false  # take each corpus as one speaker, whatever its columns and folders say

# Further columns, or arrays beside the clips, for `batch.extras`, such as [emotion,energy] (docs/loading.md).
extras: []

# How often each clip is drawn, such as +data.sampling._target_=tts_trainer.data.sampling.BySpeaker. {}: once an epoch.
sampling: {}

# Let a run go on although its corpus has changed. It holds for one command, and is not stored.
accept_changes: false

# Your own validation list. Without one, about `validation_share` of the clips are held out, chosen by their content.
validation_path: null
validation_share: 0.02
min_validation_clips: 1  # but never over an eighth of the clips
max_validation_clips: 256

# A file with a text on each line and no audio, for a teacher to read, or for StyleTTS 2's adversarial pass.
extra_texts: null

# Clips outside these lengths are excluded.
min_seconds: 0.1
max_seconds: 30.0

# The share of rows that may be excluded before training refuses to start.
max_excluded: 0.05

# Cut the silence at each edge of a clip down to this many seconds. null: as recorded.
trim_silence: 0.3

# Bring each clip's speech to this RMS level in dBFS, as far as its peak allows. null: as recorded.
loudness: -23

# Take steady noise out of the cached copies of the clips that the check finds noisy.
denoise: true

# Train also on the clips in which the check hears music.
keep_music: false

# Loader workers per rank. auto: at most 2, and fewer where CPUs, memory or work are short.
workers: auto

# null: $TTS_TRAINER_CACHE, or else the user's cache folder.
cache_dir: null
