# @package _global_
algo:
  learning_rate: 1.0e-3
