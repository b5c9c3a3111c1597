"""From a corpus on disk to the batches of a step: readers, the check, the cache, the plan and the loader."""
