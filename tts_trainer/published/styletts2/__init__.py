"""StyleTTS 2 voices from the original and from Kokoro. `keys` renames weights, and `sizes` describes a model."""
