"""How Kokoro learns a new voice. Start reading at `stages.py`, then `objective.py`."""
