# @package _global_
steps: 1_000_000
algo:
  hidden_sizes: [512]
  entropy_weight: 0.01
gst:
  block: 2
  prune:
    window_episodes: 100
eval:
  sample: true
  episodes: 30
  every_steps: 50_000
