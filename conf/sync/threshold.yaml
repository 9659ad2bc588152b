mode: threshold
