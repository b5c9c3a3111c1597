"""Writing a voice for other runtimes. Each export is loaded again and compared with the model before it counts."""
