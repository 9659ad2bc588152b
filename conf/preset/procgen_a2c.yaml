# @package _global_
steps: 25_000_000
algo:
  encoder: impala
  hidden_sizes: [256]
  gamma: 0.999
  entropy_weight: 0.01
gst:
  block: 2
  prune:
    every_steps: 100_000
    window_episodes: 100
eval:
  sample: true
  episodes: 100
  every_steps: 250_000
checkpoint:
  every_steps: 50_000
