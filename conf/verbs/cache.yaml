# @package _global_
remove: null  # unneeded: the corpora that no run needs. Or a name from the list
data:
  cache_dir: null
