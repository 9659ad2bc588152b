"""Labelled images for supervised runs: finding, decoding and augmenting them, with NumPy and Pillow alone."""
