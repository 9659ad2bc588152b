"""From the command line to a checked, frozen config. Nothing outside this package and `cli` sees Hydra."""
