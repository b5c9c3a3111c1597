# @package _global_
run_dir: runs  # whose disk to check
trainer:
  devices: auto  # ranks in the test all-reduce; auto is every GPU, or two CPU processes
data:
  workers: auto
  cache_dir: null
