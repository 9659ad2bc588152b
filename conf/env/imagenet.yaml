# @package _global_
defaults:
  - override /algo: supervised
  - override /sync: none

env:
  id: imagenet
