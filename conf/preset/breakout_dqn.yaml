# @package _global_
# For 100,000 steps of any game: env=breakout algo=dqn env.id=ALE/Freeway-v5. docs/dqn.md has the sources.
steps: 100_000
algo:
  encoder: small
  hidden_sizes: [256]
  warmup_steps: 5000
  batch_size: 32
  return_steps: 10
  learning_rate: 2.5e-4
  update_every_steps: 2
  target_every_updates: 250
  epsilon_steps: 10_000
  noise_hold_steps: 200
gst:
  block: 2
  prune:
    every_steps: 5000
eval:
  every_steps: 25_000
