"""VITS voices from the original, Piper, Coqui and transformers. `keys` renames weights, and `layout` sizes a model."""
