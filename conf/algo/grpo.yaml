name: grpo
model: HuggingFaceTB/SmolLM2-135M-Instruct
prompts: 4
group_size: 8
new_tokens: 2
learning_rate: 3.0e-6
weight_decay: 0.0
clip: 0.2
