# @package _global_
defaults:
  - override /algo: sac
  - override /recipe: modern

env:
  id: Humanoid-v5
