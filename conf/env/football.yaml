# @package _global_
# Any other academy scenario by its name: env=football env.id=academy_run_to_score
defaults:
  - override /algo: ppo

env:
  id: academy_empty_goal_close
  kwargs:
    observation: simple115 # or minimap
    checkpoints: true
