"""`trainer.graphs`: replaying static passes as CUDA graphs. docs/graphs.md describes it."""
