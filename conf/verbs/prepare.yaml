# @package _global_
source: null  # a recording, or a folder of them; a .txt, .srt or .vtt of the same name gives the words
out: null  # the corpus's folder; the same command resumes, and another source adds to it
language: null  # such as de or pt-br; null lets the recogniser tell each recording's
speaker: null  # the name for these recordings
speaker_folders: false  # whether each folder within source is a speaker
speaker_count: null  # in each recording; null tells it from the subtitles' labels or from the voices
keep_music: false  # whether speech over music is kept
track: null  # which audio track of a video, from 1; null: its main one
min_seconds: 1.0
max_seconds: 15.0
encoding: null  # of the texts, such as cp1251. null: Unicode, or a guess that is printed
recognizer: openai/whisper-small  # Whisper or a CTC model, as a Hugging Face id or a folder; null trusts subtitles
device: auto
