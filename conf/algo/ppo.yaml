name: ppo
hidden_sizes: [256, 256]
envs: 8
rollout_steps: 256
batch_size: 64
epochs: 10
clip: 0.2
gamma: 0.99
gae_lambda: 0.95
learning_rate: 3.0e-4
entropy_weight: 0.0
value_weight: 0.5
max_grad_norm: 0.5
initial_log_std: -0.5
normalize_observations: true
normalize_rewards: true
