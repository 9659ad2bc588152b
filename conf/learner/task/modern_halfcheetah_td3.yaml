# @package _global_
# A fall ends no episode, and a cautious learner settles into a slow crouch. docs/tuning.md has the evidence.
algo:
  learning_rate: 6.0e-4
  warmup_steps: 10_000
  pessimistic: false
  average_steps: 1000 # from one update to the next, the actor itself may begin to flip over
  exploration_noise: 0.25
  target_noise: 0.1
  initial_noise_scale: 1.2
  actor_noise: 0.0
  actor_critics: 1
  saturation_penalty: 2.0e-5
