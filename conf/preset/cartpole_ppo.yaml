# @package _global_
steps: 50_000
algo:
  hidden_sizes: [64, 64]
  rollout_steps: 64
  batch_size: 128
  learning_rate: 1.0e-3
  anneal_steps: 50_000
  gamma: 0.98
  normalize_observations: false # with it, about one seed in four ends below 475
gst:
  prune:
    window_episodes: 10
