"""The training loop, and all that makes a step independent of the hardware and of interruptions."""
