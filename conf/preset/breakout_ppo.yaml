# @package _global_
defaults:
  - breakout_a2c
  - _self_

algo:
  rollout_steps: 128
  batch_size: 256
  epochs: 4
  clip: 0.1
  learning_rate: 2.5e-4
  anneal_steps: 10_000_000
