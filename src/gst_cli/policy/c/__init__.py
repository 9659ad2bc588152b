"""A policy as C99 for a small device, with its weights still tied and pruned."""
