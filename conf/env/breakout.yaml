# @package _global_
# Any other game by its id: env=breakout env.id=ALE/Pong-v5
defaults:
  - override /algo: a2c

env:
  id: ALE/Breakout-v5
