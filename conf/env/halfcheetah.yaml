# @package _global_
defaults:
  - override /recipe: modern

env:
  id: HalfCheetah-v5
