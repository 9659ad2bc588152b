# @package _global_
steps: 10_000_000
algo:
  hidden_sizes: [512]
  entropy_weight: 0.01
  normalize_observations: false
  normalize_rewards: false
gst:
  block: 2
  s_shift: 1.0
  prune:
    every_steps: 100_000
    window_episodes: 100
eval:
  every_steps: 250_000
checkpoint:
  every_steps: 50_000
