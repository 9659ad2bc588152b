name: sac
network: mlp
hidden_sizes: [256, 256]
actor_hidden_sizes: null
bins: 1
warmup_steps: 10_000
batch_size: 256
buffer_size: 1_000_000
gamma: 0.99
learning_rate: 3.0e-4
anneal_steps: 0
weight_decay: 0.0
tau: 0.005
policy_delay: 1
noise_hold_steps: 1
normalize_observations: false
initial_temperature: 1.0
entropy_per_action: -1.0
