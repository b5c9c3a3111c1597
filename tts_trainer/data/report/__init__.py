"""What the check found, for the terminal, for scripts and for a browser."""
