# @package _global_
defaults:
  - modern
  - optional /tuned: modern_${gst}

algo:
  exploration_noise: 0.2
  target_noise: 0.2
  target_actor: false
  actor_noise: 0.2
  actor_critics: 2
  saturation_penalty: 5.0e-4
