name: td3
hidden_sizes: [256, 256]
warmup_steps: 10_000
batch_size: 256
buffer_size: 1_000_000
gamma: 0.99
learning_rate: 3.0e-4
weight_decay: 0.0
tau: 0.005
policy_delay: 2
exploration_noise: 0.1
target_noise: 0.2
target_noise_clip: 0.5
normalize_observations: false
