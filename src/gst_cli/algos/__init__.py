"""Learning algorithms. Each explores and updates; none knows of pruning, syncing or logging."""
