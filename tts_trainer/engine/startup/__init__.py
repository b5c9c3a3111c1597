"""From a config to a run that is ready to train: settle, check, build, size and rehearse."""
