"""The acting workers, in this process or on Ray."""
