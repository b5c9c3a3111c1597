# @package _global_
voice: null  # a run folder, a voice folder or a checkpoint
text: null
text_file: null  # instead of text; - is standard input
data:  # instead of text: a test set, which gives a file for each text in the folder `out`
  path: null  # a corpus, whose audio need not exist, or a .txt file with a text on each line
  columns: null
  audio_root: null
  encoding: null
batch_size: null  # its clips that are spoken at once. null: one for each CPU core, or 4 on a GPU
source: null  # instead of text: a recording to say again in the voice of `speaker`
source_speaker: null  # the speaker of the voice who is heard in `source`
speaker: null  # a name; needed when the voice has several
language: null  # of the text, if it is not the voice's own
lexicon: null  # a file of pronunciations, over the voice's own
normalize: null  # false leaves numbers and abbreviations to espeak-ng, as Piper and Kokoro do. null: as the voice does
out: speech.wav  # or .flac, .ogg, .mp3; - is a WAV stream on standard output
markdown: true  # false reads Markdown's marks, and tags but for <break>, <voice> and <prosody>, as they stand
speed: 1.0
sentence_pause: 0.2  # seconds, at speed 1
paragraph_pause: 0.6  # at a blank line
loudness: null  # of each sentence, in LUFS, such as -20
timings: null  # a .json, .srt or .vtt file for the times of the words
seed: 0
device: auto
allow: []  # classes of your own that the voice may name, in full, such as [toy.Hummer]
strength: null  # of the conditions that you give, such as emotion=happy: 1 is as recorded, and 0 the voice's default

# Options of a family. Null is the voice's own default.
noise: null  # VITS: variation in the sound. StyleTTS 2: the hiss in the decoder's source
duration_noise: null  # VITS: variation in the rhythm
pitch: null  # VITS with a harmonic source: a factor from 0.5 to 2
reference: null  # StyleTTS 2, or a voice with speaker_embedding: a recording to sound like, instead of a speaker
alpha: null  # StyleTTS 2: the sampled style's share in the timbre, from 0 to 1
beta: null  # StyleTTS 2: its share in the prosody
diffusion_steps: null  # StyleTTS 2: more give more variety
guidance: null  # StyleTTS 2: above 1, the style follows the text more strongly
carry: null  # StyleTTS 2: the share of each sentence's style that comes from the one before
