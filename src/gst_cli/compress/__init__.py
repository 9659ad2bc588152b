"""Tied and pruned layers, their optimiser and their accounting. Knows nothing of Hydra or RL."""
