# @package _global_
defaults:
  - override /algo: grpo
  - override /gst: dense

env:
  id: arithmetic
