# @package _global_
steps: 60_000
workers: 2
algo:
  hidden_sizes: [64, 64]
  envs: 4
  rollout_steps: 32
  gae_lambda: 0.95
  learning_rate: 2.0e-3
  anneal_steps: 60_000
  entropy_weight: 0.003
gst:
  prune:
    every_steps: 5000
    window_episodes: 20
eval:
  every_steps: 20_000
