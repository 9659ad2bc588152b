# @package _global_
gst:
  prune:
    earliest_step: 60_000 # its gait has formed by then
    step: 0.04 # new bests are rare, and at 0.02 the average CR only just reaches 75% by step 200,000
