recognizer: openai/whisper-small  # a Hugging Face id or a folder
speaker_encoder: resemblyzer  # or a file of its weights, or an x-vector model's Hugging Face id or folder
