# @package _global_
# Any other scenario by its name: env=vizdoom env.id=vizdoom/defend_the_center
defaults:
  - override /algo: ppo

env:
  id: vizdoom/basic
  kwargs:
    buttons: one # at a time; or any
