# @package _global_
defaults:
  - override /recipe: modern

env:
  id: Hopper-v5
