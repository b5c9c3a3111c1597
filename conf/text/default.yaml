# What a transcript becomes. espeak: its phonemes. characters: its letters, in lower case. phonemes: it is IPA already.
# With espeak, a list of espeak's own phonemes (a VITS .cleaned or StyleTTS 2 list) is taken as it is, and the voice
# still speaks from plain text.
frontend: espeak

# An espeak-ng voice name, such as en-us, en-gb, de, fr or pt-br.
language: en-us

# The tokens around the symbols. piper: BOS PAD a PAD b PAD EOS for each sentence, which Piper's runtimes need.
# blanks: 0 a 0 b 0, as in the original VITS. boundaries: 0 a b 0, as in StyleTTS 2.
convention: piper
