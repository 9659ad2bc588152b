# @package _global_
steps: 200_000
algo:
  hidden_sizes: [64, 64]
  learning_rate: 2.0e-3
  gamma: 0.98
gst:
  prune:
    every_steps: 5000
    window_episodes: 20
eval:
  every_steps: 50_000
