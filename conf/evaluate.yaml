defaults:
  - verbs/evaluate
