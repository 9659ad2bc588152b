# @package _global_
# Any other game by its name: env=procgen env.id=procgen/coinrun
defaults:
  - override /algo: ppo

env:
  id: procgen/starpilot
  kwargs:
    distribution_mode: easy
    num_levels: 200 # to train on; 0 for no limit
    start_level: 0
