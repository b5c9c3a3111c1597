defaults:
  - verbs/synthesize
