"""What is trained on: an adapter for each suite."""
