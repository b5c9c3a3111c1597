"""What a `Voice` does around its model: pauses, pace, loudness, word times, and conversion in windows."""
