"""The commands that work on an existing run, and so bypass Hydra."""
