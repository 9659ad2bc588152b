"""What every package may use: errors, files, state, seeds, spaces and the machine."""
