"""What a run holds and stores: its folder and its checkpoints."""
