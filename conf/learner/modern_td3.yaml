# @package _global_
defaults:
  - modern

algo:
  exploration_noise: 0.45
  target_noise: 0.45
  target_noise_clip: 1.0
  noise_before_tanh: true
  target_actor: false
  actor_noise: 0.45
  actor_critics: 2
  saturation_penalty: 4.0e-4
  initial_noise_scale: 2.0
