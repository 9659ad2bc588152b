# @package _global_
steps: 2_000_000
algo:
  envs: 8
  gamma: 0.993
  entropy_weight: 0.01
  normalize_observations: false
  normalize_rewards: false
gst:
  block: 4
  s_shift: 1.0
  prune:
    every_steps: 10_000
    window_episodes: 100
eval:
  episodes: 100
  every_steps: 100_000
