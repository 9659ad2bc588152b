"""What follows each update: pruning, sync, evaluation, the log, checkpoints and the display."""
