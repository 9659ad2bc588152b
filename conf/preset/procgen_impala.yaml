# @package _global_
defaults:
  - procgen_a2c
