# @package _global_
steps: 40
gst:
  prune:
    window_episodes: 1
sync:
  compute_ms: 8000.0
eval:
  episodes: 128
  every_steps: 20
log:
  every_steps: 1
checkpoint:
  every_steps: 500
