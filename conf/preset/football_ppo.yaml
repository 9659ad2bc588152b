# @package _global_
defaults:
  - football_a2c
  - _self_

algo:
  rollout_steps: 128
  batch_size: 128
  epochs: 4
  clip: 0.27
  learning_rate: 8.0e-5
