# The published models that score speech. null or false leaves one out.
recognizer: openai/whisper-small  # a Hugging Face id or a folder
naturalness: true  # Distill-MOS
speaker_encoder: resemblyzer  # or a file of its weights, or an x-vector model's Hugging Face id or folder
