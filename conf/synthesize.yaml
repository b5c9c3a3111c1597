voice: null  # a run folder, a voice folder or a checkpoint
text: null
text_file: null  # instead of text; UTF-8, of any length
source: null  # instead of text: a recording to say again in the voice of `speaker`
source_speaker: null  # the speaker of the voice who is heard in `source`
speaker: null  # a name; needed when the voice has several
out: speech.wav
speed: 1.0
seed: 0
device: auto

# Options of a family. Null is the voice's own default.
noise: null  # VITS: variation in the sound
duration_noise: null  # VITS: variation in the rhythm
