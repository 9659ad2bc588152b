# @package _global_
algo:
  learning_rate: 1.0e-3
  exploration_noise: 0.25
  normalize_observations: true
