"""What a `Voice` does around its model: pauses, pace, loudness, word times, conversion, and speaker embeddings."""
