"""The store of a live service, and the models and trials that follow it. See ``docs/live.md``."""
