# @package _global_
# What TD3 and SAC share. docs/tuning.md has the evidence.
defaults:
  - optional pruning: ${gst}

recipe: modern
algo:
  network: residual
  hidden_sizes: [128, 512, 512]
  bins: 101
  batch_size: 128
  warmup_steps: 5000
  anneal_steps: 500_000
  tau: 0.02
  policy_delay: 2
  noise_hold_steps: 16
