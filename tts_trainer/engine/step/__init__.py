"""One update: its passes over the shards, the optimisers and the schedule."""
