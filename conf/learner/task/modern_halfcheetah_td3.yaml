# @package _global_
# It cannot fall over, and gains from full torques. docs/tuning.md has the evidence.
algo:
  learning_rate: 6.0e-4
  exploration_noise: 0.15
  target_noise: 0.15
  actor_noise: 0.0
  actor_critics: 1
  saturation_penalty: 2.0e-5
