name: supervised
network: resnet32
hidden_sizes: []
batch_size: 128
learning_rate: 0.1
decay_steps: [32_000, 48_000]
momentum: 0.9
weight_decay: 1.0e-4
