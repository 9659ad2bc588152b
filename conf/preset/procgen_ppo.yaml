# @package _global_
# As in Cobbe et al. (2020), but for a quarter of their environments and minibatch, to save memory.
defaults:
  - procgen_a2c
  - _self_

algo:
  envs: 16
  rollout_steps: 256
  batch_size: 512
  epochs: 3
  learning_rate: 5.0e-4
