# @package _global_
steps: 20_000
algo:
  hidden_sizes: [128, 128]
  warmup_steps: 1000
  batch_size: 128
  return_steps: 20
  learning_rate: 4.0e-3
  anneal_steps: 20_000
  update_every_steps: 8
  target_every_updates: 50
  epsilon: 0.02
  epsilon_steps: 4000
gst:
  prune:
    window_episodes: 10
