"""The check that precedes every run: each row is measured, then kept, repaired or excluded."""
