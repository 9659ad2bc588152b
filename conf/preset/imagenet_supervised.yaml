# @package _global_
steps: 900_000 # 90 epochs
algo:
  network: alexnet
  hidden_sizes: [4096, 4096]
  learning_rate: 0.01
  decay_steps: [300_000, 600_000]
  weight_decay: 5.0e-4
gst:
  block: 2
  s_shift: 1.0
  prune:
    every_steps: 20_000
    window_episodes: 1000
sync:
  compute_ms: 10_000.0
eval:
  episodes: 50_000
  every_steps: 10_000
log:
  every_steps: 10
checkpoint:
  every_steps: 500
