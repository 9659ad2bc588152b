"""Numba kernels, and the structures from which they are generated. They work on arrays alone."""
