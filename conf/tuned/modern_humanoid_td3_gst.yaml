# @package _global_
gst:
  prune:
    start_step: 60_000 # its early returns rise without its having learnt to balance
