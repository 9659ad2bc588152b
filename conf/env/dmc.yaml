# @package _global_
# Any other task by Shimmy's id: env=dmc env.id=dm_control/walker-walk-v0
defaults:
  - override /algo: sac
  - override /recipe: modern

env:
  id: dm_control/cartpole-swingup-v0
