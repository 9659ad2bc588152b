# @package _global_
defaults:
  - vizdoom_a2c
  - _self_

algo:
  rollout_steps: 64
  batch_size: 128
  epochs: 4
  learning_rate: 2.5e-4
