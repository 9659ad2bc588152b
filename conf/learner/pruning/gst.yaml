# @package _global_
# docs/tuning.md has the evidence.
gst:
  prune:
    max_sparsity: 0.4
