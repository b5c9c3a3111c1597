defaults:
  - verbs/export
