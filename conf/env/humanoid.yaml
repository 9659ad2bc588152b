# @package _global_
defaults:
  - override /recipe: modern

env:
  id: Humanoid-v5
