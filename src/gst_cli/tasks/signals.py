"""Keys of a step's `info`. The reward itself is always the raw score, and `terminated` the whole game's end."""

LEARNING_REWARD = "learning_reward"  # float: what the learner trains on, where that differs from the score
LIFE_LOST = "life_lost"  # bool: the learner treats this step as terminal, though the game goes on
