"""Deep reinforcement learning with compressed weights."""

__version__ = "0.1.0"
