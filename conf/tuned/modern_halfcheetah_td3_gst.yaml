# @package _global_
gst:
  prune:
    earliest_step: 60_000 # its gait has formed by then
