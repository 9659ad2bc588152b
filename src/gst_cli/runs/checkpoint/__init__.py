"""A run's saved state on disk. docs/checkpoints.md has the format."""
