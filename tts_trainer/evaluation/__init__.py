"""Judging a voice against recordings, and recordings against their transcripts."""
