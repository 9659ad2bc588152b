# @package _global_
defaults:
  - modern
  - _self_
  - optional task: modern_${env}_td3

algo:
  exploration_noise: 0.3
  target_noise: 0.3
  target_noise_clip: 0.7
  target_actor: false
  actor_noise: 0.3
  actor_critics: 2
  saturation_penalty: 4.0e-4
  initial_noise_scale: 1.75
