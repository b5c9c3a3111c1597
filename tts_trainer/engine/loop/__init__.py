"""The Lightning side: the module, its strategy, and the callbacks that report, validate and save."""
