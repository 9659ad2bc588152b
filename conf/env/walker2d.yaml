# @package _global_
defaults:
  - override /recipe: modern

env:
  id: Walker2d-v5
