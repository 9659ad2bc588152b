# @package _global_
defaults:
  - override /recipe: modern

env:
  id: Ant-v5
