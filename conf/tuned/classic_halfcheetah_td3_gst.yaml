# @package _global_
# docs/tuning.md has the evidence.
algo:
  weight_decay: 0.02 # dense networks did better without
gst:
  prune: # early, and not far
    step: 0.04
    max_sparsity: 0.4
