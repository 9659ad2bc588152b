# @package _global_
defaults:
  - breakout_a2c
  - _self_

workers: 2
algo:
  envs: 16
  anneal_steps: 10_000_000
