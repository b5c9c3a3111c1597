defaults:
  - verbs/doctor
