"""The one training loop, and everything that it calls."""
