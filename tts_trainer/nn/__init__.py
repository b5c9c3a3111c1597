"""Layers, alignment search, discriminators and losses that the families share."""
