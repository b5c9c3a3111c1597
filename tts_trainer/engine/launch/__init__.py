"""Starting processes, watching them, and surviving their faults and signals."""
