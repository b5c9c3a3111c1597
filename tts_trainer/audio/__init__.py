"""Reading, writing and transforming sound."""
