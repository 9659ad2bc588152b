# @package _global_
gst:
  prune:
    earliest_step: 60_000 # its early returns rise without its having learnt to balance
