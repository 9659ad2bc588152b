# @package _global_
steps: 20_000
algo:
  warmup_steps: 1000
  learning_rate: 1.0e-3
  gamma: 0.98
gst:
  prune:
    every_steps: 1000
eval:
  every_steps: 2000
