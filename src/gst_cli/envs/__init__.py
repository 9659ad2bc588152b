"""One adapter per suite of tasks."""
