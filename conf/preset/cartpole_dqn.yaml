# @package _global_
steps: 25_000
algo:
  hidden_sizes: [128, 128]
  warmup_steps: 1000
  batch_size: 128
  gamma: 0.995
  return_steps: 30
  learning_rate: 6.0e-3
  anneal_steps: 25_000
  update_every_steps: 8
  target_every_updates: 50
  epsilon: 0.02
  epsilon_steps: 4000
gst:
  prune:
    window_episodes: 10
