"""A multirun: its jobs, each in a process of its own, under any of Hydra's launchers and sweepers."""
