# @package _global_
defaults:
  - pendulum_td3
