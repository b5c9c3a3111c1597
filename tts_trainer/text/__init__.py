"""From text to token ids, in one way for training and synthesis."""
