"""Readers that turn any corpus layout into rows. `layouts.read_corpus` is the way in."""
