# @package _global_
defaults:
  - override /algo: ppo

env:
  id: CartPole-v1
