"""What A2C and PPO share."""
