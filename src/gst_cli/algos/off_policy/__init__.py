"""What TD3 and SAC share: replay, twin critics and exploration."""
