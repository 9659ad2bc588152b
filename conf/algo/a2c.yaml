name: a2c
hidden_sizes: [256, 256]
envs: 16
rollout_steps: 5
gamma: 0.99
gae_lambda: 1.0
learning_rate: 7.0e-4
entropy_weight: 0.0
value_weight: 0.25
max_grad_norm: 0.5
initial_log_std: -0.5
normalize_observations: true
normalize_rewards: true
