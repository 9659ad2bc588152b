# @package _global_
defaults:
  - modern

algo:
  initial_temperature: 0.01
  entropy_per_action: -0.48 # that of a deviation of 0.15
