recognizer: openai/whisper-small  # a Hugging Face id or a folder
