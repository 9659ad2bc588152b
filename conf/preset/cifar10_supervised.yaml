# @package _global_
steps: 64_000
gst:
  block: 2
  s_shift: 1.0
  prune:
    every_steps: 1000
    window_episodes: 200
sync:
  compute_ms: 1000.0
eval:
  episodes: 10_000
  every_steps: 2000
log:
  every_steps: 50
checkpoint:
  every_steps: 500
