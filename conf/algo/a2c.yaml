name: a2c
envs: 16
rollout_steps: 5
gae_lambda: 1.0
learning_rate: 7.0e-4
value_weight: 0.25
