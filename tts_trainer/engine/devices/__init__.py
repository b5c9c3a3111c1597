"""The hardware, the ranks, and the sums between them."""
