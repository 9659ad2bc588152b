"""The acting network. Needs neither Hydra nor a simulator."""
