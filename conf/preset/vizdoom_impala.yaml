# @package _global_
defaults:
  - vizdoom_a2c
